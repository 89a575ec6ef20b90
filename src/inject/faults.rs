//! The options that describe faults. Their order matters: each `--at` starts a group.

use anyhow::{Context, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};
use fault_inject::{Action, Fault, count};

/// Each option's name, value and help.
const OPTIONS: [(&str, &str, &str); 8] = [
    (
        "at",
        "MOMENT",
        "When: N instructions into the command, boot:N, or FUNCTION, FUNCTION+0xBYTES, FILE:LINE or \
         MODULE@0xADDRESS with #K for its K-th execution",
    ),
    ("after", "N", "Move the moment this many instructions on, in the same thread and ring"),
    (
        "flip",
        "TARGET:BIT[,BIT…]",
        "Invert bits of a register, mem:ADDRESS, phys:ADDRESS or var:NAME, such as rax:7, rflags:zf or \
         var:config.limit:4",
    ),
    ("set", "TARGET=VALUE", "Give a target a value, such as rax=-12 or var:retries=0"),
    ("stuck", "TARGET:BIT=0|1", "Hold a bit at a value"),
    ("for", "N", "Hold it for this many instructions [default: to the end]"),
    ("skip", "N", "Leave out the next instruction, or the next N"),
    ("return", "VALUE", "At a function's entry, return at once"),
];

/// The options as they were given, in order.
pub(super) struct FaultOptions(pub(super) Vec<(&'static str, String)>);

/// A fault, and the words that asked for it.
pub(super) struct Requested {
    pub(super) fault: Fault,
    pub(super) words: String,
}

impl FaultOptions {
    pub(super) fn parse(&self) -> anyhow::Result<Vec<Requested>> {
        let first_at = self.0.iter().position(|(name, _)| *name == "at").unwrap_or(0);
        // With one moment, the order leaves no doubt.
        let is_single = self.0.iter().filter(|(name, _)| *name == "at").count() == 1;
        if first_at != 0 && !is_single {
            bail!("--{} comes before any --at: give each fault as --at MOMENT FAULT", self.0[0].0);
        }
        let groups = self.0.chunk_by(|_, (name, _)| is_single || *name != "at");
        Ok(groups.map(parse_group).collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// One `--at` with its `--after` and its faults.
fn parse_group(group: &[(&str, String)]) -> anyhow::Result<Vec<Requested>> {
    let words = |(name, value): &(&str, String)| format!("--{name} {value}");
    let only = |wanted| {
        let mut given = group.iter().filter(|(name, _)| *name == wanted);
        match (given.next(), given.next()) {
            (_, Some(second)) => bail!("{} is the second --{wanted} of one --at", words(second)),
            (first, None) => Ok(first),
        }
    };
    let number = |option: &(&str, String)| count(&option.1).with_context(|| words(option));
    let (at, after, duration) = (only("at")?.context("give --at MOMENT")?, only("after")?, only("for")?);
    let moment: fault_inject::At = at.1.parse().with_context(|| words(at))?;
    let (steps, instructions) = (after.map_or(Ok(0), number)?, duration.map(number).transpose()?);
    if let Some(duration) = duration.filter(|_| group.iter().all(|(name, _)| *name != "stuck")) {
        bail!("{} goes with --stuck", words(duration));
    }
    let mut requested = Vec::new();
    for option @ (name, value) in group {
        let Some(action) = Action::named(name, value, instructions) else { continue };
        let fault = action
            .and_then(|action| Fault::new(moment.clone(), steps, action))
            .with_context(|| words(option))?;
        let parts = [Some(at), after, Some(option), duration.filter(|_| *name == "stuck")];
        requested.push(Requested {
            fault,
            words: parts.into_iter().flatten().map(words).collect::<Vec<_>>().join(" "),
        });
    }
    if requested.is_empty() {
        bail!("{} has no fault: add --flip, --set, --stuck, --skip or --return", words(at));
    }
    Ok(requested)
}

impl clap::FromArgMatches for FaultOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (name, ..) in OPTIONS {
            let (indices, values) = (matches.indices_of(name), matches.get_many::<String>(name));
            let pairs = indices.into_iter().flatten().zip(values.into_iter().flatten());
            given.extend(pairs.map(|(index, value)| (index, (name, value.clone()))));
        }
        given.sort();
        Ok(Self(given.into_iter().map(|(_, option)| option).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl clap::Args for FaultOptions {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(name, value, help)| {
            let option = Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append);
            let option = option
                .conflicts_with("experiment")
                .help_heading("Faults (repeat --at MOMENT FAULT for several)");
            match name {
                "at" => option.required_unless_present("experiment"),
                "skip" => option.num_args(0..=1).default_missing_value("1"),
                "return" => option.allow_hyphen_values(true),
                _ => option,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
