//! What `inject` adds to the summary of `run`.

use fault_inject::{Experiment, Injection, NEVER_CAME, Names, Outcome, SourcePlace};
use serde_json::{Value, json};

use super::faults::Requested;

/// The summary's fields, and its lines for people.
pub(super) fn describe(
    requested: &[Requested],
    experiment: &Experiment,
    names: &Names,
) -> (Value, Vec<String>) {
    let locations: Vec<_> = experiment.injections.iter().flatten().flat_map(|it| &it.location).collect();
    let mut places = names.source_places(&locations).into_iter();
    let (mut faults, mut lines) = (Vec::new(), Vec::new());
    for (Requested { words, .. }, injection) in requested.iter().zip(&experiment.injections) {
        let place = injection
            .as_ref()
            .and_then(|it| it.location.as_ref())
            .and_then(|_| places.next())
            .unwrap_or_default();
        faults.push(fields(words, injection.as_ref(), &place));
        lines.push(format!("{words}: {}", sentence(injection.as_ref(), &place)));
    }
    let outcome = experiment.outcome.map(Outcome::name);
    let remark = match experiment.outcome {
        Some(Outcome::Hung) => {
            " (unless you give a limit, that is 3 times the fault-free instructions or guest time)"
        }
        _ => "",
    };
    lines.extend(outcome.map(|outcome| format!("outcome: {outcome}{remark}")));
    (json!({ "outcome": outcome, "faults": faults }), lines)
}

fn fields(words: &str, injection: Option<&Injection>, place: &SourcePlace) -> Value {
    let location = injection.and_then(|it| it.location.as_ref());
    let effect = injection.map_or(Err(NEVER_CAME), |it| it.effect.as_ref().map_err(|reason| *reason));
    json!({
        "fault": words,
        "injected": effect.is_ok(),
        "reason": effect.err(),
        "at": injection.map(|it| it.at),
        "before": effect.ok().map(|effect| &effect.before),
        "after": effect.ok().map(|effect| &effect.after),
        "module": location.map(|it| &it.module.name),
        "section": location.and_then(|it| it.section.as_ref()),
        "address": location.map(|it| format!("{:#x}", it.address)),
        "function": place.function,
        "file": place.line.as_ref().map(|(file, _)| file.to_string_lossy()),
        "line": place.line.as_ref().map(|(_, line)| line),
    })
}

fn sentence(injection: Option<&Injection>, place: &SourcePlace) -> String {
    let Some(Injection { at, location, effect }) = injection else {
        return format!("not injected, as {NEVER_CAME}");
    };
    let effect = match effect {
        Ok(effect) => format!("{} became {}", effect.before, effect.after),
        Err(reason) => format!("not injected, as {reason}"),
    };
    let parts = [
        Some(format!("{effect} at {at}")),
        place.function.as_ref().map(|function| format!("in {function}")),
        place.line.as_ref().map(|(file, line)| format!("{}:{line}", file.display())),
        location.as_ref().map(|it| format!("{}@{:#x}", it.module.name, it.address)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
