//! A running dashboard, and a client for its API.

use std::time::Duration;

use serde_json::Value;
use ureq::Body;
use ureq::http::{Request, Response};

use crate::{Machine, Run, Running};

pub struct Dashboard {
    pub process: Running,
    /// What it printed.
    pub link: String,
    /// `http://127.0.0.1:PORT`.
    pub origin: String,
    /// The value of the header `Authorization`.
    pub bearer: String,
}

impl Machine {
    #[track_caller]
    pub fn dashboard(&self) -> Dashboard {
        let process = self.shim(["dashboard"]).start();
        let link = process.first_line();
        let origin = link.split('/').take(3).collect::<Vec<_>>().join("/");
        let header = self.read(format!("{}/dashboard.header", Self::STATE));
        let bearer = header.trim().strip_prefix("Authorization: ").unwrap().into();
        Dashboard { process, link, origin, bearer }
    }
}

impl Dashboard {
    /// A request with the token. `path` follows `/api/`.
    #[track_caller]
    pub fn ask(&self, method: &str, path: &str) -> Response<Body> {
        http(method, &format!("{}/api/{path}", self.origin), &[("authorization", &self.bearer)], "")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        json_of(self.ask("GET", path), 200)
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Value {
        json_of(self.ask("POST", path), 200)
    }

    /// The list under `key` in the answer to `path`.
    #[track_caller]
    pub fn list(&self, path: &str, key: &str) -> Vec<Value> {
        self.get(path)[key].as_array().unwrap().clone()
    }
}

/// One request to a server that the test started.
#[track_caller]
pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
    let client = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let client = client.timeout_global(Some(Duration::from_secs(90))).build().new_agent();
    let request = Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = if method == "POST" {
        client.run(request.body(body).unwrap())
    } else {
        client.run(request.body(()).unwrap())
    };
    response.unwrap()
}

/// The body of a response that must have this status.
#[track_caller]
pub fn json_of(mut response: Response<Body>, status: u16) -> Value {
    let body = response.body_mut().read_to_string().unwrap();
    assert_eq!(response.status(), status, "{body}");
    serde_json::from_str(&body).unwrap()
}
