//! What came of an experiment, against the run without faults.

use guest::session::{Behaviour, Ending, SessionError, Shutdown};

use crate::Injection;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Masked,
    WrongOutput,
    Failed,
    Crashed,
    Hung,
    KernelOops,
    KernelPanic,
    NotInjected,
    EngineError,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Masked,
        Self::WrongOutput,
        Self::Failed,
        Self::Crashed,
        Self::Hung,
        Self::KernelOops,
        Self::KernelPanic,
        Self::NotInjected,
        Self::EngineError,
    ];

    /// Whether the fault is known to have done harm.
    pub(crate) fn is_failure(self) -> bool {
        !matches!(self, Self::Masked | Self::NotInjected | Self::EngineError)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Masked => "masked",
            Self::WrongOutput => "wrong-output",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::Hung => "hung",
            Self::KernelOops => "kernel-oops",
            Self::KernelPanic => "kernel-panic",
            Self::NotInjected => "not-injected",
            Self::EngineError => "engine-error",
        }
    }

    /// `None` if the user interrupted the experiment.
    pub(crate) fn of(
        (ending, behaviour): (&Ending, &Behaviour),
        (expected_ending, expected): (&Ending, &Behaviour),
        injections: &[Option<Injection>],
    ) -> Option<Self> {
        let made = injections.iter().flatten().filter(|injection| injection.effect.is_ok()).count();
        let ends_alike =
            (ending.name(), ending.exit_status()) == (expected_ending.name(), expected_ending.exit_status());
        Some(match ending {
            Ending::Interrupted(_) => return None,
            Ending::Failed(error) if !is_guests_doing(error) => Self::EngineError,
            _ if made == 0 => Self::NotInjected,
            Ending::Panic if !ends_alike => Self::KernelPanic,
            _ if behaviour.had_oops && !expected.had_oops => Self::KernelOops,
            Ending::Limit(_)
            | Ending::Failed(
                SessionError::BootHangs { .. }
                | SessionError::Livelock(_)
                | SessionError::ShutDown(Shutdown::Halt),
            ) => Self::Hung,
            Ending::Failed(SessionError::TripleFault(_) | SessionError::ShutDown(_)) => Self::KernelPanic,
            Ending::ShutDown(Shutdown::Halt) if !ends_alike => Self::Hung,
            Ending::ShutDown(Shutdown::Reset) | Ending::TripleFault(_) if !ends_alike => Self::KernelPanic,
            Ending::Killed(_) if !ends_alike => Self::Crashed,
            _ if !ends_alike => Self::Failed,
            _ if behaviour.written != expected.written
                || behaviour.transcript.output_hashes() != expected.transcript.output_hashes() =>
            {
                Self::WrongOutput
            }
            _ if made < injections.len() => Self::NotInjected,
            _ => Self::Masked,
        })
    }
}

fn is_guests_doing(error: &SessionError) -> bool {
    use SessionError::*;
    matches!(
        error,
        BootHangs { .. }
            | TripleFault(_)
            | Livelock(_)
            | ShutDown(_)
            | TooLittleMemory { .. }
            | Module { .. }
            | Directory { .. }
            | Init { .. }
    )
}
