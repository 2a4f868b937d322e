//! What every connector must pass, in standard SQL.

mod faults;
mod keys;
mod loads;
mod names;
mod selection;
mod structure;
