//! `ringcov completions` and `ringcov man`, both made from the definition of the command line.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::Cli;

/// Print a script that completes ringcov's commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub(crate) struct Completions {
    /// The shell that will read it
    shell: Shell,
}

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  ringcov completions bash > ~/.local/share/bash-completion/completions/ringcov
  ringcov completions zsh > ~/.zfunc/_ringcov
  ringcov completions fish > ~/.config/fish/completions/ringcov.fish";

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = MAN_EXAMPLES)]
pub(crate) struct Pages {
    /// Write ringcov.1, ringcov-run.1 and the others into this folder
    dir: Option<PathBuf>,
}

const MAN_EXAMPLES: &str = "\
Examples:
  ringcov man | man -l -
  ringcov man ~/.local/share/man/man1";

pub(crate) fn completions(args: Completions) -> anyhow::Result<ExitCode> {
    // The generator would panic if its reader left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ringcov", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn man(args: Pages) -> anyhow::Result<ExitCode> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let Some(dir) = args.dir else {
        io::stdout().write_all(&page(&root)?)?;
        return Ok(ExitCode::SUCCESS);
    };
    fs::create_dir_all(&dir).with_context(|| format!("cannot make the folder {dir:?}"))?;
    let mut commands = vec![&root];
    while let Some(command) = commands.pop() {
        let path = dir.join(Man::new(command.clone()).get_filename());
        fs::write(&path, page(command)?).with_context(|| format!("cannot write {path:?}"))?;
        commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()));
    }
    Ok(ExitCode::SUCCESS)
}

/// What follows the options in `--help`, such as "Examples:", becomes sections that keep their lines.
fn page(command: &Command) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let source = concat!("ringcov ", env!("CARGO_PKG_VERSION"));
    Man::new(command.clone().after_help(None::<&str>)).source(source).render(&mut page)?;
    let closing = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in closing.lines() {
        let escaped = line.trim().replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
        match escaped.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            Some(heading) => writeln!(page, ".SH {}\n.nf", heading.to_uppercase())?,
            None => writeln!(page, r"\&{escaped}")?,
        }
    }
    // Not every reader of roff expects UTF-8.
    let in_ascii = |letter: char| match letter {
        '…' => r"\&...".to_owned(),
        _ if letter.is_ascii() => letter.to_string(),
        _ => format!(r"\[u{:04X}]", u32::from(letter)),
    };
    Ok(String::from_utf8_lossy(&page).chars().map(in_ascii).collect::<String>().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words up to a pipe or a redirection. A quoted string is one, and so is `<(…)`.
    fn words(example: &str) -> Vec<&str> {
        let parts = example.split(['\'', '"', '(', ')']).enumerate();
        let words =
            parts.flat_map(
                |(index, part)| if index % 2 == 0 { part.split_whitespace().collect() } else { vec![part] },
            );
        words.take_while(|word| !["|", ">", "#", "&&"].contains(word)).filter(|&word| word != "<").collect()
    }

    #[test]
    fn each_command_has_examples_that_parse() {
        let root = Cli::command();
        let mut commands = vec![&root];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ringcov ")).collect();
            assert!(command.has_subcommands() || !examples.is_empty(), "{command} has no example");
            for example in examples {
                // A value may name a folder that only the reader has.
                let error = root.clone().try_get_matches_from(words(example)).err();
                let error = error.filter(|error| error.kind() != clap::error::ErrorKind::ValueValidation);
                assert_eq!(error.map(|error| error.to_string()), None, "{example}");
            }
        }
    }
}
