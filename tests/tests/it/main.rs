//! Black-box tests of the built programs: one binary, with a module for each topic.

mod faults;
mod jobs;
mod policy;
mod probe;
mod support;
mod trail;
mod walls;
mod yama;
