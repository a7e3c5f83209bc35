//! The faults, and what each may cost.

use super::overlap::Outage;
use super::stage::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    RelayKilled,
    RelayKilledBeforeWriteBack,
    RelayFrozen,
    RollingRestart,
    Reloads,
    BrokerKilled,
    BrokerCut,
    BrokerBlackHole,
    MemoryAlarm,
    BindingRemoved,
    QueueLeaderKilled,
    MajorityLost,
    DatabaseKilled,
    DatabaseConnectionsKilled,
    DatabaseBlackHole,
    DatabaseReadOnly,
    DumpAndRestore,
    SerializableDefault,
    PrimaryRestarts,
    ReplicaPromoted,
    OldPrimaryReturns,
    SlowNetwork,
    InboxKilled,
    InboxFrozen,
    InboxRefusesEverything,
    QueuePurged,
    QueueDeleted,
    BrokerWiped,
    ReceiptsLost,
    OperatorPauses,
    OperatorReplays,
    OperatorDiscards,
    Both(Outage, Outage),
}

impl Fault {
    pub fn all_for(setup: Setup) -> Vec<Self> {
        use Fault::*;
        if setup.replicated {
            return vec![PrimaryRestarts, ReplicaPromoted, OldPrimaryReturns];
        }
        if setup.receipts {
            // Each loss is followed by another fault, which meets its repairs.
            return vec![
                QueuePurged,
                RelayKilledBeforeWriteBack,
                QueueDeleted,
                InboxKilled,
                BrokerWiped,
                Reloads,
                DatabaseKilled,
                ReceiptsLost,
                BrokerKilled,
                DumpAndRestore,
                RelayFrozen,
            ];
        }
        if setup.inbox.is_some() {
            return vec![
                RelayKilledBeforeWriteBack,
                InboxKilled,
                InboxFrozen,
                InboxRefusesEverything,
                Reloads,
                BrokerKilled,
                RelayKilled,
            ];
        }
        let mut faults = vec![
            RelayKilled,
            RelayKilledBeforeWriteBack,
            RelayFrozen,
            RollingRestart,
            Reloads,
            BrokerCut,
            BrokerBlackHole,
            BindingRemoved,
            SlowNetwork,
        ];
        faults.extend([
            DatabaseKilled,
            DatabaseConnectionsKilled,
            DatabaseBlackHole,
            DatabaseReadOnly,
            DumpAndRestore,
            SerializableDefault,
            OperatorPauses,
            OperatorReplays,
            OperatorDiscards,
        ]);
        faults.extend(if setup.broker_nodes == 1 {
            [BrokerKilled, MemoryAlarm]
        } else {
            [QueueLeaderKilled, MajorityLost]
        });
        faults
    }

    /// For one broker node.
    pub fn pairs() -> Vec<Self> {
        Outage::pairs().map(|(first, second)| Self::Both(first, second)).collect()
    }

    pub fn restarts_a_relay(self) -> bool {
        use Fault::*;
        match self {
            Both(first, second) => [first, second].contains(&Outage::LeaderKilled),
            _ => matches!(
                self,
                RelayKilled | RelayKilledBeforeWriteBack | RollingRestart | Reloads | MemoryAlarm
            ),
        }
    }

    /// How many crashes, lost leases, closed channels and timeouts it can cause.
    pub(super) fn windows_repeated(self) -> usize {
        match self {
            Self::RollingRestart
            | Self::Reloads
            | Self::BindingRemoved
            | Self::SlowNetwork
            | Self::DatabaseConnectionsKilled
            | Self::OperatorPauses
            | Self::OperatorReplays
            | Self::InboxKilled
            | Self::InboxFrozen
            | Self::InboxRefusesEverything
            | Self::SerializableDefault => 0,
            // A node's end closes the channel, and then the leaderless queue lets confirms time out.
            Self::QueueLeaderKilled | Self::MajorityLost => 2,
            Self::Both(..) | Self::OldPrimaryReturns => 2,
            _ => 1,
        }
    }
}
