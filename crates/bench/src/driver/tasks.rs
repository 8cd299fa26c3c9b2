//! Runs a workload as an application would: from tasks that each await one request at a time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tenon_client::{Client, Table, Value};
use tokio::task::{JoinSet, LocalSet};

use super::{Plan, Run, Tally};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Rng, below};
use crate::target::Tenants;
use crate::workload::Workload;

/// One connection's tenants, each with its handle.
type Handles = Vec<(u32, Client)>;

/// What the tasks of one thread share.
struct Shared<W> {
    workload: Arc<W>,
    run: Arc<Run>,
    /// The tally, and how much of it has been shown as progress.
    counts: RefCell<(Tally, u64)>,
}

/// Runs `workload` through the async client, with a runtime on each thread.
pub fn drive<W: Workload>(workload: &Arc<W>, tenants: &Tenants, plan: &Plan) -> Result<Tally> {
    let connect = |thread| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let open = |(_, some): (u32, Vec<u32>)| {
            let clients = runtime.block_on(tenants.connect_async(&some))?;
            Ok(some.into_iter().zip(clients).collect())
        };
        let connections =
            plan.connections_of(thread).map(open).collect::<Result<Vec<Handles>>>()?;
        Ok((runtime, connections))
    };
    plan.on_threads(connect, |(runtime, connections), run| {
        let counts = RefCell::new((Tally::new(run.window_ns.clone()), 0));
        let shared = Rc::new(Shared { workload: workload.clone(), run: run.clone(), counts });
        LocalSet::new().block_on(&runtime, async {
            let mut tasks = JoinSet::new();
            for handles in connections.into_iter().map(Rc::new) {
                for _ in 0..plan.depth() {
                    tasks.spawn_local(task(shared.clone(), handles.clone(), plan.composer.clone()));
                }
            }
            while let Some(ended) = tasks.join_next().await {
                ended??;
            }
            anyhow::Ok(())
        })?;
        Ok(Rc::into_inner(shared).expect("the tasks have ended").counts.into_inner().0)
    })
}

async fn task<W: Workload>(
    shared: Rc<Shared<W>>,
    handles: Rc<Handles>,
    mut composer: Composer,
) -> Result<()> {
    let Shared { workload, run, counts } = &*shared;
    let (mut rng, mut started_ns): (Rng, _) = (rand::make_rng(), run.now_ns());
    while !run.is_over(started_ns) {
        let (tenant, client) = &handles[below(handles.len() as u32, &mut rng) as usize];
        let Some((mut operation, first)) = workload.begin(*tenant, &mut rng, &mut composer) else {
            break;
        };
        let mut next = Some(first);
        while let Some(request) = next {
            let value = ask(client, request).await.context("a request failed")?;
            next = workload.advance(&mut operation, &answer(&value)?, &mut composer)?;
        }
        let now_ns = run.now_ns();
        let (tally, published) = &mut *counts.borrow_mut();
        tally.finish(W::is_timed(&operation).then_some(started_ns), now_ns);
        started_ns = now_ns;
        run.publish(tally, published);
    }
    Ok(())
}

async fn ask(client: &Client, request: Request<'_>) -> tenon_client::Result<Value> {
    let record = |value: Option<Vec<u8>>| value.map_or(Value::None, Value::Bytes);
    let version = |version: u64| Value::UInt(version.into());
    Ok(match request {
        Request::Get { table: Table::DEFAULT, key } => record(client.get(key).await?),
        Request::Get { table, key } => record(client.table(table).get(key).await?),
        Request::GetMany { keys } => {
            Value::List(client.get_many(keys).await?.into_iter().map(record).collect())
        }
        Request::Put { table: Table::DEFAULT, key, value, ttl_ms: None } => {
            version(client.put(key, value).await?)
        }
        Request::Put { table: Table::DEFAULT, key, value, ttl_ms: Some(ttl_ms) } => {
            version(client.put_expiring(key, value, Duration::from_millis(ttl_ms)).await?)
        }
        Request::Put { .. } => unreachable!("only a load writes to another table"),
        Request::Delete { key } => Value::Bool(client.delete(key).await?),
        Request::Increment { key } => Value::Int(client.increment(key, 1).await?.into()),
        Request::Call { function, args } => {
            client.call(function.name, Encoded(args.as_bytes())).await?
        }
    })
}

/// Arguments that are already in the wire's form.
struct Encoded<'a>(&'a [u8]);

impl tenon_client::IntoArgs for Encoded<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

fn answer(value: &Value) -> Result<Answer<'_>> {
    Ok(match value {
        Value::Unit => Answer::Done,
        Value::Bool(value) => Answer::Number((*value).into()),
        Value::Int(number) => Answer::Number((*number).try_into().context("wrong reply")?),
        Value::Text(text) => Answer::Bytes(text.as_bytes()),
        Value::None => Answer::Absent,
        Value::UInt(number) => Answer::Number((*number).try_into().context("wrong reply")?),
        Value::Bytes(bytes) => Answer::Bytes(bytes),
        Value::List(values) => {
            let mut items = Vec::with_capacity(values.len());
            for value in values {
                match answer(value)? {
                    Answer::List(fields) => items.extend(fields),
                    item => items.push(item),
                }
            }
            Answer::List(items)
        }
        other => anyhow::bail!("wrong reply: {other:?}"),
    })
}
