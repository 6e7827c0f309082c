//! Whole calls, from a tool or command to the delivered result, on the scripted worker and virtual time.

mod agents;
mod any_order;
mod jobs;
mod limits;
mod runs;
mod scene;
mod team;
