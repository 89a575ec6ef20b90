//! The database through its interface. Random runs are compared with a plain list of what was written.

mod counts;
mod damage;
mod folder;
mod random;
mod version_1;
