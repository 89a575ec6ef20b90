//! The commands after `monitor`.

use guest::moments::MomentNumber;
use reports::text::printable;
use tracer::Ring;

use super::Debugger;
use super::registers::Architecture;
use crate::Error;

const HELP: &str = "\
monitor when            the moment, and what runs
monitor goto MOMENT     go to N, boot:N, FUNCTION[+0xBYTES][#K], FILE:LINE[#K], MODULE@0xADDRESS[#K], or end
monitor follow PID|all  stop only in this process, or anywhere
monitor faults          the faults that were injected
monitor checkpoints     how many there are, and their memory";
const MOST_LISTED_FAULTS: usize = 100;

impl Debugger<'_> {
    /// Returns what to print, and whether gdb must look at the guest again.
    pub(super) fn monitor(&mut self, line: &str) -> Result<(String, bool), Error> {
        let (command, argument) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let text = match (command, argument.trim()) {
            ("when", "") => self.when(),
            ("goto", moment) if !moment.is_empty() => match self.go_to(moment) {
                Ok(()) => return self.refresh_libraries().map(|_| (self.when(), true)),
                Err(Error::Nowhere(why)) => printable(&why).into_owned(),
                Err(error) => return Err(error),
            },
            ("follow", who)
                if who != "all"
                    && !self
                        .recording
                        .run
                        .spaces
                        .values()
                        .any(|it| it.pid.is_some() && it.pid == who.parse().ok()) =>
            {
                format!("no process has the id {}; `ringcov ps` lists them", printable(who))
            }
            ("follow", who) => {
                (self.interests.pid, self.begin) = (who.parse().ok(), self.timeline.start());
                return self.refresh_libraries().map(|_| (self.when(), true));
            }
            ("faults", "") => {
                let changes = self.recording.changes().take(MOST_LISTED_FAULTS);
                let lines: Vec<_> =
                    changes.map(|(at, change)| format!("moment {}: {change}", self.moment(at))).collect();
                if lines.is_empty() { "no fault was injected".to_owned() } else { lines.join("\n") }
            }
            ("checkpoints", "") => {
                let (count, bytes) = self.timeline.holdings();
                format!("{count} checkpoints take {} MiB", bytes.div_ceil(1 << 20))
            }
            _ => HELP.to_owned(),
        };
        Ok((text, false))
    }

    fn go_to(&mut self, moment: &str) -> Result<(), Error> {
        if moment == "end" {
            return self.timeline.go_to(tracer::Position::at(self.recording.end()));
        }
        let anchor = (self.parse_moment)(moment).map_err(Error::Nowhere)?;
        self.timeline.go_to_moment(anchor, self.recording.command_start())
    }

    fn moment(&self, count: u64) -> MomentNumber {
        MomentNumber::new(count, self.recording.command_start())
    }

    fn when(&mut self) -> String {
        let moment = self.moment(self.timeline.player.instructions());
        let scene = self.timeline.player.scene();
        let ring = match scene.machine.ring() {
            Ring::User => "user code",
            Ring::Kernel if scene.observer.strand(scene.machine).is_in_interrupt() => "an interrupt",
            Ring::Kernel => "the kernel",
        };
        let space = scene.observer.space().1;
        let pid = space.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        let remark =
            if self.interests.follows(&scene) { "" } else { ", which is not followed; see `monitor follow`" };
        let is_foreign = scene.machine.ring() == Ring::User
            && (scene.machine.bitness() == 64) != (self.architecture == Architecture::Wide);
        let advice =
            if is_foreign { "; its code has another bitness, so start again with --at here" } else { "" };
        format!("moment {moment}: in {ring} of {}{pid}{remark}{advice}", printable(&space.command))
    }
}
