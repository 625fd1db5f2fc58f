//! Every protocol against plain set arithmetic, with no database in between.

mod aggregates;
mod any;
mod busy;
mod cache;
mod cases;
mod changes;
mod encodings;
mod faults;
mod formats;
mod named;
mod runs;
mod samples;
mod table;
mod ungranted;
