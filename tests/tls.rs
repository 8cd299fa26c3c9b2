//! TLS from end to end, on loopback, with certificates that each test makes.

mod support {
    #[allow(dead_code, reason = "the command line's own tests use the rest")]
    pub mod shell;
}

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use support::shell::Shell;
use tenon_client::blocking::Client;
use tenon_client::{Error, ErrorKind, Options, Url};

const LOOPBACK: &str = "127.0.0.1";

fn params(names: &[&str]) -> CertificateParams {
    CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap()
}

/// As `openssl req -x509` makes it: a CA's, with no names unless they are asked for.
fn authority(names: &[&str]) -> CertificateParams {
    let mut params = params(names);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "an authority");
    params
}

fn serving(certificate: String, key: &KeyPair, ca: String) -> Shell {
    let mut shell = Shell::new();
    shell.write("cert.pem", certificate);
    shell.write("key.pem", key.serialize_pem());
    shell.write("ca.pem", ca);
    shell.serve("--tls-cert cert.pem --tls-key key.pem");
    shell
}

/// A server whose certificate is signed by the authority in `ca.pem`.
fn issued(params: CertificateParams) -> Shell {
    let issuer =
        CertifiedIssuer::self_signed(authority(&[]), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    serving(params.signed_by(&key, &issuer).unwrap().pem(), &key, issuer.pem())
}

/// A server whose own certificate is in `ca.pem`.
fn self_signed(params: CertificateParams) -> Shell {
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    serving(certificate.clone(), &key, certificate)
}

fn connect(shell: &Shell, url: &Url) -> Result<Client, Error> {
    Client::connect_with(url, Options { tls_ca: Some(shell.path("ca.pem")), ..Options::default() })
}

#[track_caller]
fn assert_refused(shell: &Shell, url: &Url, kind: ErrorKind, cause: &str) {
    let error = connect(shell, url).unwrap_err();
    assert!(error.kind() == kind && error.message().contains(cause), "{error:?}");
    assert!(!format!("{error:?}").contains(&url.token.0));
}

#[test]
fn a_new_tenants_url_keeps_the_scheme_and_carries_large_values() {
    let shell = issued(params(&[LOOPBACK]));
    let operator = connect(&shell, &shell.url("admin")).unwrap();
    operator.create_tenant("shop").unwrap();
    let url = operator.rotate_token("shop").unwrap();
    assert!(url.to_string().starts_with("tenons://"));
    let (shop, value) = (connect(&shell, &url).unwrap(), b"0123456".repeat(1 << 20));
    shop.put("large", &value).unwrap();
    assert!(shop.get("large").unwrap() == Some(value));
}

#[test]
fn a_client_connects_again_after_a_restart() {
    let mut shell = issued(params(&[LOOPBACK]));
    let url = shell.url("default");
    let client = connect(&shell, &url).unwrap();
    client.put("key", "value").unwrap();
    shell.stop("TERM");
    let serve = format!("serve --listen {} --tls-cert cert.pem --tls-key key.pem", url.address);
    shell.start(&mut shell.command(&serve));
    assert_eq!(client.get("key").unwrap().unwrap(), b"value");
}

#[test]
fn a_servers_own_certificate_serves_as_the_ca_file() {
    for params in [authority(&[]), authority(&[LOOPBACK]), params(&[]), params(&[LOOPBACK])] {
        let shell = self_signed(params);
        assert_eq!(connect(&shell, &shell.url("default")).unwrap().get("key"), Ok(None));
    }
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let names = ["elsewhere.invalid"];
    for shell in [issued(params(&names)), self_signed(authority(&names)), issued(params(&[]))] {
        assert_refused(&shell, &shell.url("default"), ErrorKind::Protocol, "not valid for name");
    }
}

#[test]
fn an_expired_certificate_is_refused_even_if_it_is_the_one_given() {
    let expire = |mut params: CertificateParams| {
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        params
    };
    for shell in [issued(expire(params(&[LOOPBACK]))), self_signed(expire(authority(&[])))] {
        assert_refused(&shell, &shell.url("default"), ErrorKind::Protocol, "expired");
    }
}

#[test]
fn a_certificate_that_nobody_trusted_vouches_for_is_refused() {
    // It has the name of the real one, and another key.
    let other = authority(&[]).self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
    for shell in [issued(params(&[LOOPBACK])), self_signed(authority(&[]))] {
        assert!(shell.fails(1, "get key").contains("--tls-ca"));
        shell.write("ca.pem", &other);
        assert_refused(&shell, &shell.url("default"), ErrorKind::Protocol, "unknown issuer");
    }
}

#[test]
fn the_wrong_scheme_is_told_the_right_one() {
    let (secure, plain) = (issued(params(&[LOOPBACK])), Shell::serving());
    let without = Url { is_tls: false, ..secure.url("default") };
    assert_refused(&secure, &without, ErrorKind::Protocol, "start the URL with tenons://");
    let with = Url { is_tls: true, ..plain.url("default") };
    assert_refused(&secure, &with, ErrorKind::Protocol, "start the URL with tenon://");
}

#[test]
fn a_ca_file_that_is_missing_or_holds_no_certificate_is_named() {
    let shell = issued(params(&[LOOPBACK]));
    for file in ["absent.pem", "key.pem"] {
        let error = shell.fails(1, &format!("get key --tls-ca {file}"));
        assert!(error.contains(&format!("cannot use {file} as the CA file")), "{error}");
    }
}

#[test]
fn commands_take_the_ca_file_from_a_flag_or_the_environment() {
    let mut shell = self_signed(authority(&[]));
    shell.ok("put key value --tls-ca ca.pem");
    shell.env.push(("TENON_TLS_CA", "ca.pem".into()));
    assert_eq!(shell.ok("get key"), "value");
    assert!(shell.ok("tenant create shop").starts_with("tenons://shop:"));
}

#[test]
fn bench_runs_over_tls() {
    let shell = issued(params(&[LOOPBACK]));
    let bench =
        "bench --tls-ca ca.pem --workload a --warmup 0s --duration 200ms --stall-timeout 2m";
    for flags in
        ["--records 500", "--records 500 --client", "--records 4 --value-size 1MiB --depth 8"]
    {
        let report = shell.json(&format!("{bench} {flags}"));
        assert!(report["latency_us"]["max"].as_f64().unwrap() > 0.0, "{flags}");
    }
}
