//! Lies in wait for a machine to play some part, and then lets some fault befall it.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::executor::{self, Place, below, millis, now, one_in, pick, random, sleep, spawn, trace};
use crate::machine::{Machine, Syncing};
use crate::phases::{Part, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Lost,
    Late,
    Repeated,
    OneWayPartition,
    Partition,
    /// From all other nodes and etcd, but not from clients.
    Isolation,
    Pause,
    /// Between asking for the view and running the request.
    PauseAfterView,
    EtcdOutage,
    Crash,
    CrashInDisk,
    CrashOfBoth,
    /// The store's disk fails requests, and the process goes on.
    FailingDisk,
    LostDisk,
    TierOutage,
}

impl Fault {
    pub const ALL: [Self; 15] = {
        use Fault::*;
        [
            Lost,
            Late,
            Repeated,
            OneWayPartition,
            Partition,
            Isolation,
            Pause,
            PauseAfterView,
            EtcdOutage,
            Crash,
            CrashInDisk,
            CrashOfBoth,
            FailingDisk,
            LostDisk,
            TierOutage,
        ]
    };

    /// The first few are all that a cluster with no disks can bear.
    const SPARING: usize = 9;

    /// A disk is lost only while the map says that nothing is on it alone.
    pub fn can_befall(self, part: Part) -> bool {
        self != Self::LostDisk || !matches!(part, Part::TakingOver | Part::Seeding)
    }
}

#[derive(Default)]
pub struct Faults {
    trap: Option<(Part, Fault)>,
    pauses_after_view: Option<usize>,
    /// A second disk that fails or is lost might have the only other copy.
    has_broken_disk: bool,
}

/// Less than a lease, or enough to be taken over.
pub fn downtime() -> Duration {
    millis(0..[50, 900, 3000][below(3)])
}

impl Cluster {
    pub async fn cause_faults(self: Arc<Self>) {
        let kinds = if self.plan.is_durable { Fault::ALL.len() } else { Fault::SPARING };
        // Some things go wrong only when the same fault comes again and again.
        let favourite = Fault::ALL[below(kinds)];
        while !self.is_calm() {
            let fault = if one_in(3) { favourite } else { Fault::ALL[below(kinds)] };
            let trap = self.plan.only_trap.unwrap_or((pick(Part::ALL).unwrap(), fault));
            self.faults.lock().trap = Some(trap);
            // Nothing else brings these about.
            if self.plan.is_durable
                && matches!(trap.0, Part::TakingOver | Part::Seeding | Part::BeingSeeded)
            {
                pick(self.machines()).unwrap().crash(millis(1200..2000));
                sleep(millis(1100..1300)).await;
            }
            sleep(millis(0..self.plan.fault_pause_ms)).await;
        }
    }

    pub fn end_faults(self: &Arc<Self>) {
        *self.faults.lock() = Faults::default();
        *self.network.lock() = Default::default();
        *self.tier.is_down.lock().unwrap() = false;
        executor::stall(None);
        for machine in self.machines() {
            machine.state().disks().for_each(|disk| disk.state().fuse = u64::MAX);
        }
    }

    /// Call it whenever a task of `machine` has run.
    pub fn spring_trap(self: &Arc<Self>, machine: &Machine) {
        let Some((part, fault)) = self.faults.lock().trap.filter(|_| one_in(4)) else { return };
        let roles = machine.roles(&self.map().unwrap());
        if let Some(role) = pick(roles.into_iter().filter(|it| it.part == part))
            && self.strike(fault, &role)
        {
            trace!("{fault:?} befalls n{} as {part:?}, with n{}", role.at, role.partner);
            self.faults.lock().trap = None;
        }
    }

    /// Notes that `fault` has met each part that a machine is playing.
    pub fn count(self: &Arc<Self>, fault: Fault, at: usize) {
        let Some(map) = self.map() else { return };
        let roles = self.machines().flat_map(|it| it.roles(&map)).filter(|it| it.at == at);
        roles.for_each(|role| self.coverage.lock().count(role.part, fault));
    }

    pub fn pauses_after_view(self: &Arc<Self>, at: usize) -> bool {
        let is_due = self.faults.lock().pauses_after_view.take_if(|it| *it == at).is_some();
        if is_due {
            self.count(Fault::PauseAfterView, at);
            executor::pause(at, downtime());
        }
        is_due
    }

    /// Returns whether it could.
    fn strike(self: &Arc<Self>, fault: Fault, &Role { at, partner, .. }: &Role) -> bool {
        let (machine, time) = (self.machine(at), downtime());
        if machine.node().is_none() || !self.may_bear(fault, &machine) {
            return false;
        }
        let cut = |from: Place, to: Place| self.network.lock().cuts.push((from, to, now() + time));
        let cut_both = |other: Place| [cut(Some(at), other), cut(other, Some(at))];
        let other = Some(partner).filter(|_| !one_in(3));
        // The rest are counted when they take effect.
        if !matches!(
            fault,
            Fault::Lost
                | Fault::Late
                | Fault::Repeated
                | Fault::PauseAfterView
                | Fault::CrashInDisk
        ) {
            self.count(fault, at);
        }
        match fault {
            Fault::Lost | Fault::Late | Fault::Repeated => {
                self.network.lock().storms.push((at, fault, now() + time))
            }
            Fault::OneWayPartition if one_in(2) => cut(Some(at), other),
            Fault::OneWayPartition => cut(other, Some(at)),
            Fault::Partition => _ = cut_both(other),
            Fault::Isolation => {
                let others = self.machines().map(|it| Some(it.at)).filter(|it| *it != Some(at));
                others.chain([None]).for_each(|other| _ = cut_both(other));
            }
            Fault::Pause => executor::pause(at, time),
            Fault::PauseAfterView => self.faults.lock().pauses_after_view = Some(at),
            Fault::EtcdOutage => self.etcd.lock().down_until = now() + time,
            Fault::Crash => machine.crash(time),
            Fault::CrashInDisk if one_in(4) => machine.state().sync = Syncing::WillHang,
            Fault::CrashInDisk => {
                let most = [4, 12, 60][below(3)];
                machine.state().disks().for_each(|disk| disk.state().fuse = random(1..most));
            }
            Fault::CrashOfBoth => {
                machine.crash(time);
                self.machine(partner).crash(downtime());
            }
            Fault::FailingDisk => {
                machine.state().disk.state().fails_one_in = 1 + random(0..20) as u32;
                self.after(millis(0..3000), move |_| machine.crash(time));
            }
            Fault::LostDisk => {
                machine.crash(time);
                machine.state().lose_disks();
            }
            Fault::TierOutage => {
                *self.tier.is_down.lock().unwrap() = true;
                self.after(time, |cluster| *cluster.tier.is_down.lock().unwrap() = false);
            }
        }
        self.faults.lock().has_broken_disk |= matches!(fault, Fault::FailingDisk | Fault::LostDisk);
        true
    }

    fn may_bear(&self, fault: Fault, machine: &Machine) -> bool {
        let (map, name) = (self.map().unwrap(), format!("{machine:?}"));
        let is_copied = || {
            let store = machine.node().unwrap().id();
            let backup = map.members.get(&store).and_then(|own| own.backup.as_ref());
            // A change that is on its way may yet say otherwise.
            backup.is_some_and(|it| it.is_whole)
                && map.members.values().all(|it| it.host.as_ref() != Some(&name))
                && Arc::strong_count(&machine.state().changes_under_way) == 1
        };
        match fault {
            Fault::FailingDisk => !self.faults.lock().has_broken_disk,
            Fault::LostDisk => !self.faults.lock().has_broken_disk && is_copied(),
            _ => true,
        }
    }

    fn after(self: &Arc<Self>, time: Duration, act: impl FnOnce(&Self) + Send + 'static) {
        let cluster = self.clone();
        spawn(None, async move {
            sleep(time).await;
            act(&cluster);
        });
    }
}
