//! Reads a run file. Opening one reads only its names and a total per record; counts of single
//! instructions stay on disk until they are asked for.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Malformed};
use crate::frames::{FrameKind, FrameReader};
use crate::model::{
    AddressSpace, Context, Module, ModuleId, PhaseId, Ring, RunIdentity, RunInfo, RunNumber, SpaceId,
};
use crate::varint::{self, Cursor};

/// What one address space executed of one module, in one phase, context and ring.
/// A run can have several records with the same key; they add up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    pub space: SpaceId,
    pub phase: PhaseId,
    pub context: Context,
    pub ring: Ring,
    pub module: ModuleId,
    /// The sum of its instructions' counts.
    pub instructions: u64,
    /// Which of the counts frames has its pieces, and where.
    pub(crate) frame: u32,
    pub(crate) offset: usize,
}

impl Record {
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(self.context == Context::Interrupt) | u8::from(self.ring == Ring::Kernel) << 1);
        for field in [self.space.0, self.phase.0, self.module.0, self.frame] {
            varint::put(out, field.into());
        }
        varint::put(out, self.offset as u64);
        varint::put(out, self.instructions);
    }

    fn parse_all(content: &[u8]) -> Result<Vec<Record>, Malformed> {
        let mut fields = Cursor(content);
        let mut records = Vec::new();
        while !fields.is_empty() {
            let flags = fields.byte()?;
            records.push(Record {
                context: if flags & 1 == 0 { Context::Task } else { Context::Interrupt },
                ring: if flags & 2 == 0 { Ring::User } else { Ring::Kernel },
                space: SpaceId(fields.narrow()?),
                phase: PhaseId(fields.narrow()?),
                module: ModuleId(fields.narrow()?),
                frame: fields.narrow()?,
                offset: fields.narrow()?,
                instructions: fields.number()?,
            });
        }
        Ok(records)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Names {
    pub(crate) phases: BTreeMap<PhaseId, String>,
    pub(crate) modules: BTreeMap<ModuleId, Module>,
}

/// A finished run. Every id in its records is a key of its maps.
#[derive(Debug)]
pub struct Run {
    pub number: RunNumber,
    pub identity: RunIdentity,
    pub info: RunInfo,
    pub phases: BTreeMap<PhaseId, String>,
    pub spaces: BTreeMap<SpaceId, AddressSpace>,
    pub modules: BTreeMap<ModuleId, Module>,
    pub records: Vec<Record>,
    pub(crate) file: FrameReader,
}

impl Run {
    pub(crate) fn open(path: &Path, number: RunNumber) -> Result<Run, Error> {
        let file = FrameReader::open(path)?;
        let Names { phases, modules } = read_json(&file, FrameKind::Names)?;
        let spaces = serde_json::Deserializer::from_slice(&file.read_all(FrameKind::Spaces)?)
            .into_iter::<(SpaceId, AddressSpace)>()
            .try_fold(BTreeMap::new(), |mut spaces, entry| {
                spaces.extend([entry?]);
                Ok(spaces)
            })
            .map_err(|_: serde_json::Error| file.damaged("an address space cannot be read"))?;
        let records =
            Record::parse_all(&file.read_all(FrameKind::Records)?).map_err(|cause| cause.in_file(path))?;
        let is_described = |record: &Record| {
            spaces.contains_key(&record.space)
                && phases.contains_key(&record.phase)
                && modules.contains_key(&record.module)
        };
        if !records.iter().all(is_described) {
            return Err(file.damaged("a record's address space, phase or module is not described"));
        }
        let info = read_json(&file, FrameKind::Info)?;
        Ok(Run { number, identity: file.identity(), info, phases, spaces, modules, records, file })
    }

    /// Checks the frames that opening it did not read.
    pub(crate) fn verify(&self) -> Result<(), Error> {
        self.file.verify()
    }

    /// Visits each record's pieces. Records in the file's order cost one read of each frame.
    pub(crate) fn for_each_record<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        mut visit: impl FnMut(&Record, &[u8]) -> Result<(), Malformed>,
    ) -> Result<(), Error> {
        let frames: Vec<_> = self.file.frames(FrameKind::Counts).collect();
        let missing = || self.file.damaged("a record's counts are missing");
        let (mut loaded, mut content) = (None, Vec::new());
        for record in records {
            if loaded.replace(record.frame) != Some(record.frame) {
                content = self.file.read(frames.get(record.frame as usize).ok_or_else(missing)?)?;
            }
            Cursor(content.get(record.offset..).ok_or_else(missing)?)
                .bytes()
                .and_then(|pieces| visit(record, pieces))
                .map_err(|cause| cause.in_file(self.file.path()))?;
        }
        Ok(())
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(file: &FrameReader, kind: FrameKind) -> Result<T, Error> {
    serde_json::from_slice(&file.read_all(kind)?).map_err(|_| file.damaged("its description cannot be read"))
}
