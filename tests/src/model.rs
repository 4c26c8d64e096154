//! A scripted model that speaks just enough of the Messages, Responses and Chat Completions APIs to drive the
//! real agents offline.
//!
//! A request that already holds N tool results is answered with step N of the script, and with
//! the text [`DONE`] once the script has run out.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

/// The model's last word.
pub const DONE: &str = "SCRIPT-DONE";

/// One tool call.
#[derive(Clone, Debug)]
pub struct Step {
    tool: String,
    input: Value,
}

impl Step {
    /// An object as `input` makes a function call; a string makes one of Codex's custom calls.
    pub fn call(tool: &str, input: Value) -> Self {
        Self { tool: tool.to_owned(), input }
    }
}

#[derive(Default)]
struct Conversation {
    script: Vec<Step>,
    requests: Vec<Value>,
    arrivals: Vec<Instant>,
    is_held: bool,
}

/// A model on a loopback port of the calling thread's network namespace.
pub struct Model {
    port: u16,
    conversation: Arc<Mutex<Conversation>>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("bind the model's port");
        let port = listener.local_addr().expect("the model's address").port();
        let conversation = Arc::<Mutex<Conversation>>::default();
        let shared = Arc::clone(&conversation);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                // An agent may hang up at any moment; that is no failure of the model.
                thread::spawn(move || serve(stream, &shared).ok());
            }
        });
        Self { port, conversation }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Sets the script for the next run and forgets the last one.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        let mut conversation = self.conversation.lock().unwrap();
        (conversation.script, conversation.requests) = (steps.into_iter().collect(), Vec::new());
        conversation.arrivals.clear();
    }

    /// Keeps the agent waiting for its answers, with no command running.
    pub fn hold(&self) {
        self.conversation.lock().unwrap().is_held = true;
    }

    pub fn release(&self) {
        self.conversation.lock().unwrap().is_held = false;
    }

    /// When each request came.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.conversation.lock().unwrap().arrivals.clone()
    }

    /// What each step returned so far, as text.
    pub fn results(&self) -> Vec<String> {
        let conversation = self.conversation.lock().unwrap();
        conversation.requests.iter().map(tool_results).max_by_key(Vec::len).unwrap_or_default()
    }

    /// All the text of the latest request.
    pub fn knows(&self) -> String {
        self.conversation.lock().unwrap().requests.last().map(text_of).unwrap_or_default()
    }

    /// All the text of the first request: what the model was told before it did anything.
    pub fn told(&self) -> String {
        self.conversation.lock().unwrap().requests.first().map(text_of).unwrap_or_default()
    }
}

fn serve(mut stream: TcpStream, conversation: &Mutex<Conversation>) -> io::Result<()> {
    let asked = super::http::Request::read(&mut BufReader::new(&stream))?;
    let events = match asked.target() {
        "/v1/messages" => messages_events,
        "/v1/responses" => responses_events,
        "/v1/chat/completions" => chat_events,
        _ => {
            return stream
                .write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
    };
    let request: Value = serde_json::from_slice(&asked.body)?;
    let mut step = None;
    // Codex's request for a title offers some, but not the script's.
    if offers_tools(&request) && !tool_results(&request).iter().any(|it| it.starts_with("unsupported call")) {
        let mut conversation = conversation.lock().unwrap();
        step = conversation.script.get(tool_results(&request).len()).cloned();
        conversation.arrivals.push(Instant::now());
        conversation.requests.push(request.clone());
    }
    super::wait::wait_until("the test to release the model", || !conversation.lock().unwrap().is_held);
    let mut reply =
        String::from("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n");
    for event in events(&request, step, &format!("{:032x}", fastrand::u128(..))) {
        reply.extend(event["type"].as_str().map(|kind| format!("event: {kind}\n")));
        reply += &format!("data: {event}\n\n");
    }
    stream.write_all(reply.as_bytes())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// False for side requests, such as the one for a conversation's title.
fn offers_tools(request: &Value) -> bool {
    items(&request["tools"]).next().is_some()
        || items(&request["input"]).any(|item| item["type"] == "additional_tools")
}

fn tool_results(request: &Value) -> Vec<String> {
    let claude = items(&request["messages"])
        .flat_map(|message| items(&message["content"]))
        .filter(|block| block["type"] == "tool_result")
        .map(|block| &block["content"]);
    let codex = items(&request["input"])
        .filter(|item| item["type"].as_str().is_some_and(|kind| kind.ends_with("call_output")))
        .map(|item| &item["output"]);
    let chat = items(&request["messages"]).filter(|it| it["role"] == "tool").map(|it| &it["content"]);
    claude.chain(codex).chain(chat).map(text_of).collect()
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(list) => list.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(fields) => fields.values().map(text_of).collect::<Vec<_>>().join("\n"),
        _ => String::new(),
    }
}

fn messages_events(request: &Value, step: Option<Step>, id: &str) -> Vec<Value> {
    let (block, delta, stop) = match step {
        Some(step) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": step.tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": step.input.to_string()}),
            "tool_use",
        ),
        None => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": DONE}), "end_turn")
        }
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "content": [],
            "model": request["model"], "usage": usage,
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn chat_events(request: &Value, step: Option<Step>, id: &str) -> Vec<Value> {
    let (delta, finish) = match step {
        Some(Step { tool, input }) => {
            let function = json!({"name": tool, "arguments": input.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
        None => (json!({"role": "assistant", "content": DONE}), "stop"),
    };
    let choices =
        [json!({"index": 0, "delta": delta}), json!({"index": 0, "delta": {}, "finish_reason": finish})];
    choices.map(|choice| json!({"id": id, "model": request["model"], "choices": [choice]})).into()
}

fn responses_events(_request: &Value, step: Option<Step>, id: &str) -> Vec<Value> {
    let item = match step {
        Some(Step { tool, input: Value::String(input) }) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": tool, "input": input})
        }
        Some(Step { tool, input }) => {
            json!({"type": "function_call", "call_id": id, "name": tool, "arguments": input.to_string()})
        }
        None => {
            json!({"type": "message", "role": "assistant", "id": id, "content": [{"type": "output_text", "text": DONE}]})
        }
    };
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ]
}
