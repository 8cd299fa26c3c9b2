//! `tenon call`: runs a function and prints its result, whatever the type.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use tenon_client::Value;

use crate::output::{self, Format, escape, json_bytes};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Call {
    /// The function to call
    #[arg(value_name = "EXTENSION.FUNCTION")]
    function: String,
    /// Its arguments, as JSON where it takes a struct; put -- before any that looks like a flag
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    args: Vec<OsString>,
    /// An idempotency key: a call that has succeeded with it is not run again, and gives its result
    #[arg(long, value_name = "KEY")]
    once: Option<OsString>,
    /// How long to wait for the result: 250ms, 2min
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

impl Call {
    pub fn run(self, target: &Target) -> Result<()> {
        let args: Vec<_> = self.args.iter().map(|arg| arg.as_encoded_bytes()).collect();
        let client = target.tenant()?.with_timeout(self.timeout);
        let result = match &self.once {
            Some(key) => client.call_once(key.as_encoded_bytes(), &self.function, args),
            None => client.call(&self.function, args),
        };
        match result? {
            result if self.format.json => output::print_json(&Json(&result)),
            Value::Unit | Value::None => Ok(()),
            Value::Bytes(bytes) => output::print_bytes(&bytes),
            Value::Text(text) => output::print_bytes((text + "\n").as_bytes()),
            Value::List(items) => items.iter().try_for_each(|item| output::print(one_line(item)?)),
            scalar => output::print(one_line(&scalar)?),
        }
    }
}

fn one_line(value: &Value) -> Result<String> {
    Ok(match value {
        Value::Bytes(bytes) => escape::field(bytes),
        Value::Text(text) => escape::field(text.as_bytes()),
        Value::Float(number) => number.to_string(),
        other => escape::json(&serde_json::to_string(&Json(other))?),
    })
}

/// A result as JSON.
struct Json<'a>(&'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Unit | Value::None => out.serialize_none(),
            Value::Bool(truth) => truth.serialize(out),
            Value::Int(number) => number.serialize(out),
            Value::UInt(number) => number.serialize(out),
            Value::Float(number) => number.serialize(out),
            Value::Bytes(bytes) => json_bytes(bytes).serialize(out),
            Value::Text(text) => text.serialize(out),
            Value::Json(json) => {
                serde_json::from_str::<&RawValue>(json).map_err(S::Error::custom)?.serialize(out)
            }
            Value::List(items) => out.collect_seq(items.iter().map(Json)),
        }
    }
}
