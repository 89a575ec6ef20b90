//! What a request to a virtio block device means: section 5.2.6 of the virtio specification.

use super::{Disk, Result, SECTOR, field};

const HEADER: usize = 16;
const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
const GET_ID: u32 = 8;
const ID_BYTES: usize = 20;

const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

impl Disk {
    /// `reply` has all the room that the guest left, whose last byte is for the status. `number` is the disk's.
    /// An error is the host's: the guest's own mistakes get a status.
    pub(crate) fn serve(&mut self, number: usize, request: &[u8], reply: &mut [u8]) -> Result {
        let Some((status, room)) = reply.split_last_mut() else { return Ok(()) };
        *status = IO_ERROR;
        let Some((header, data)) = request.split_at_checked(HEADER) else { return Ok(()) };
        let (sector, sectors) = (u64::from_le_bytes(field(header, 8)), self.sectors());
        let fits = |bytes: &[u8]| {
            let length = bytes.len() as u64;
            length.is_multiple_of(SECTOR)
                && sectors.checked_sub(sector).is_some_and(|rest| length / SECTOR <= rest)
        };
        self.image.check_unchanged()?;
        *status = match u32::from_le_bytes(field(header, 0)) {
            READ if fits(room) => self.read(sector * SECTOR, room).map(|()| OK)?,
            WRITE if fits(data) => self.layer.write(&self.image, sector * SECTOR, data).map(|()| OK)?,
            READ | WRITE => IO_ERROR,
            FLUSH => OK,
            GET_ID => {
                let id = format!("ringcov-{number}").into_bytes().into_iter().chain([0; ID_BYTES]);
                room.iter_mut().zip(id.take(ID_BYTES)).for_each(|(byte, letter)| *byte = letter);
                OK
            }
            _ => UNSUPPORTED,
        };
        Ok(())
    }
}
