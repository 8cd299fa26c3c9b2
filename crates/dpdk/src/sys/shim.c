// The parts of DPDK that Rust cannot call by itself: inline functions, macros, and structures whose
// layout changes between releases. `mod.rs` declares each function. One that returns `int` gives a
// negated errno if it fails.

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_ip.h>
#include <rte_udp.h>

#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define RSS_FIELDS (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP)

typedef void tenon_logger(bool is_warning, const char *text, size_t len);

struct tenon_description {
    const char *driver;
    uint16_t port;
    uint16_t most_queues;
    uint8_t mac[RTE_ETHER_ADDR_LEN];
    bool has_rss;
    bool verifies_checksums;
    bool computes_checksums;
};

static ssize_t write_log(void *logger, const char *text, size_t len) {
    ((tenon_logger *)logger)(rte_log_cur_msg_loglevel() <= (int)RTE_LOG_WARNING, text, len);
    return len;
}

// Returns the number of devices.
int tenon_eal_start(int argc, char **argv, tenon_logger *logger) {
    rte_openlog_stream(fopencookie(logger, "w", (cookie_io_functions_t){.write = write_log}));
    if (rte_eal_init(argc, argv) < 0)
        return rte_errno ? -rte_errno : -EINVAL;
    return rte_eth_dev_count_avail();
}

void tenon_block_driver_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        sigaddset(&signals, number);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

// Describes the first device.
int tenon_describe(struct tenon_description *device) {
    struct rte_eth_dev_info info;
    struct rte_ether_addr mac;
    uint16_t port = rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER);
    int error;
    if ((error = rte_eth_dev_info_get(port, &info)) || (error = rte_eth_macaddr_get(port, &mac)))
        return error;
    *device = (struct tenon_description){
        .driver = info.driver_name,
        .port = port,
        .most_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues),
        .has_rss = info.flow_type_rss_offloads & RSS_FIELDS,
        .verifies_checksums = (info.rx_offload_capa & RX_CHECKSUMS) == RX_CHECKSUMS,
        .computes_checksums = (info.tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS,
    };
    memcpy(device->mac, mac.addr_bytes, sizeof device->mac);
    return 0;
}

// The driver may change the lengths of the rings.
int tenon_configure(const struct tenon_description *device, uint16_t queues, uint16_t *rx_len,
                    uint16_t *tx_len) {
    struct rte_eth_dev_info info;
    struct rte_eth_conf conf = {
        .rxmode.offloads = device->verifies_checksums ? RX_CHECKSUMS : 0,
        .txmode.offloads = device->computes_checksums ? TX_CHECKSUMS : 0,
    };
    int error = rte_eth_dev_info_get(device->port, &info);
    if (error)
        return error;
    if (device->has_rss && queues > 1) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = info.flow_type_rss_offloads & RSS_FIELDS;
    }
    error = rte_eth_dev_configure(device->port, queues, queues, &conf);
    return error ? error : rte_eth_dev_adjust_nb_rx_tx_desc(device->port, rx_len, tx_len);
}

int tenon_make_pool(uint16_t port, uint32_t buffers, uint32_t cached, struct rte_mempool **pool) {
    *pool = rte_pktmbuf_pool_create("tenon", buffers, cached, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
                                    rte_eth_dev_socket_id(port));
    return *pool ? 0 : -rte_errno;
}

int tenon_make_queues(uint16_t port, uint16_t queue, uint16_t rx_len, uint16_t tx_len,
                      struct rte_mempool *pool) {
    int socket = rte_eth_dev_socket_id(port);
    int error = rte_eth_rx_queue_setup(port, queue, rx_len, socket, NULL, pool);
    return error ? error : rte_eth_tx_queue_setup(port, queue, tx_len, socket, NULL);
}

// Adds a rule that sends datagrams for `ip` and `udp_port` to `queue`. Returns NULL, or why not.
const char *tenon_steer(uint16_t port, uint32_t ip, uint16_t udp_port, uint16_t queue) {
    struct rte_flow_attr attributes = {.ingress = 1};
    struct rte_flow_item_ipv4 ipv4 = {.hdr.dst_addr = rte_cpu_to_be_32(ip)};
    struct rte_flow_item_ipv4 ipv4_mask = {.hdr.dst_addr = UINT32_MAX};
    struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(udp_port)};
    struct rte_flow_item_udp udp_mask = {.hdr.dst_port = UINT16_MAX};
    struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &ipv4, .mask = &ipv4_mask},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    struct rte_flow_action_queue target = {.index = queue};
    struct rte_flow_action actions[] = {
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &target},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    };
    struct rte_flow_error error = {0};
    if (rte_flow_create(port, &attributes, pattern, actions, &error))
        return NULL;
    return error.message ? error.message : "the driver gives no reason";
}

// The frames that the device has dropped for want of room.
uint64_t tenon_missed(uint16_t port) {
    struct rte_eth_stats stats;
    return rte_eth_stats_get(port, &stats) ? 0 : stats.imissed;
}

uint16_t tenon_receive(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t most) {
    return rte_eth_rx_burst(port, queue, mbufs, most);
}

uint16_t tenon_transmit(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    return rte_eth_tx_burst(port, queue, mbufs, count);
}

// Returns NULL if the pool is empty or its buffers are too short.
struct rte_mbuf *tenon_mbuf_new(struct rte_mempool *pool, uint16_t len) {
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
    if (mbuf && !rte_pktmbuf_append(mbuf, len)) {
        rte_pktmbuf_free(mbuf);
        return NULL;
    }
    return mbuf;
}

void tenon_mbuf_free(struct rte_mbuf *mbuf) {
    rte_pktmbuf_free(mbuf);
}

// The bytes of the first segment.
uint8_t *tenon_mbuf_bytes(struct rte_mbuf *mbuf, uint16_t *len) {
    *len = rte_pktmbuf_data_len(mbuf);
    return rte_pktmbuf_mtod(mbuf, uint8_t *);
}

bool tenon_mbuf_is_verified(const struct rte_mbuf *mbuf) {
    return (mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD &&
           (mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

// Has the device finish a datagram's checksums. It starts from the sum of the pseudo-header.
void tenon_mbuf_offload(struct rte_mbuf *mbuf) {
    mbuf->l2_len = sizeof(struct rte_ether_hdr);
    mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
    mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
    struct rte_ipv4_hdr *ipv4 = rte_pktmbuf_mtod_offset(mbuf, struct rte_ipv4_hdr *, mbuf->l2_len);
    ((struct rte_udp_hdr *)(ipv4 + 1))->dgram_cksum = rte_ipv4_phdr_cksum(ipv4, mbuf->ol_flags);
}
