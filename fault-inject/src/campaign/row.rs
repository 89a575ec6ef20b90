//! One line of a campaign's results.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::{Action, Error, Fault, Outcome, refuse};

/// A fault in the words of `inject`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FaultText {
    /// A number or a string.
    pub(super) at: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) flip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) set: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stuck: Option<String>,
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub(super) duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) skip: Option<u64>,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    pub(super) return_value: Option<String>,
}

impl FaultText {
    fn moment(&self) -> String {
        self.at.as_str().map_or_else(|| self.at.to_string(), str::to_owned)
    }

    /// Each option of `inject` that it gives, with its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let options = [
            ("at", Some(self.moment())),
            ("after", number(self.after)),
            ("flip", self.flip.clone()),
            ("set", self.set.clone()),
            ("stuck", self.stuck.clone()),
            ("for", number(self.duration)),
            ("skip", number(self.skip)),
            ("return", self.return_value.clone()),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn parse(&self) -> Result<Fault, Error> {
        let actions =
            self.options().into_iter().filter_map(|(name, value)| Action::named(name, &value, self.duration));
        let action = match <[_; 1]>::try_from(actions.collect::<Result<Vec<_>, _>>()?) {
            Ok([action]) => action,
            Err(none) if none.is_empty() => refuse!("it has no fault: give flip, set, stuck, skip or return"),
            Err(_) => refuse!("it has several faults: give each a line of its own"),
        };
        if self.duration.is_some() && self.stuck.is_none() {
            refuse!("`for` goes with `stuck`");
        }
        Fault::new(self.moment().parse()?, self.after.unwrap_or(0), action)
    }

    /// The target, and the bit if it names just one.
    pub(super) fn target(&self) -> Option<(&str, Option<&str>)> {
        let before_value = |text: &'_ String| text.find('=').unwrap_or(text.len());
        match (self.flip.as_ref().or(self.stuck.as_ref()), &self.set) {
            (Some(text), _) => {
                let (target, bits) = text[..before_value(text)].rsplit_once(':')?;
                Some((target, Some(bits).filter(|bits| !bits.contains(','))))
            }
            (None, set) => set.as_ref().map(|text| (&text[..before_value(text)], None)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    /// From 1.
    pub experiment: u64,
    #[serde(flatten)]
    pub fault: FaultText,
    pub(super) outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) verdict: Option<String>,
    /// How many faults of the sample it stands for.
    pub(super) weight: Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
    pub(super) exit_status: Option<u8>,
    pub(super) old_value: Option<String>,
    pub(super) new_value: Option<String>,
    pub(super) module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) section: Option<String>,
    pub(super) address: Option<String>,
    pub(super) function: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
    /// Names the fault-free run, and what was saved to repeat it.
    pub fault_free: String,
    /// Names the faults that the experiments' numbers stand for.
    pub(super) plan: String,
}

/// The fields that say what came of a fault, and so mean nothing in a list.
pub(super) const RESULT_FIELDS: [&str; 15] = [
    "experiment",
    "outcome",
    "verdict",
    "reason",
    "exit_status",
    "old_value",
    "new_value",
    "module",
    "section",
    "address",
    "function",
    "file",
    "line",
    "fault_free",
    "plan",
];
