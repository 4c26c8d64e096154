//! Black-box tests of the built programs: one binary, with a module for each topic.

mod jobs;
mod policy;
mod support;
mod trail;
mod walls;
