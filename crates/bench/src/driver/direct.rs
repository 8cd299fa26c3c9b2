//! Runs a workload on a store in this process, as a program that embeds it would.

use anyhow::{Result, bail};
use tenon_store::{Expiry, Table, Tenant};

use super::{Plan, Tally};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Rng, below};
use crate::workload::Workload;

/// Reading the clock takes about as long as a get. So while values are small, one operation of this
/// many is timed.
const STRIDE: u32 = 64;
const SMALL_BYTES: u32 = 4 << 10;

pub fn drive<W: Workload>(workload: &W, tenants: &[Tenant], plan: &Plan) -> Result<Tally> {
    let stride = if plan.options.value_size <= SMALL_BYTES { STRIDE } else { 1 };
    let tenants_of = |thread| Ok(plan.connections_of(thread).flat_map(|(_, some)| some).collect());
    plan.on_threads(tenants_of, |mut own: Vec<u32>, run| {
        let (mut tally, mut published) = (Tally::new(run.window_ns.clone()), 0);
        let (mut composer, mut rng): (_, Rng) = (plan.composer.clone(), rand::make_rng());
        while let (started_ns, false) = (run.now_ns(), own.is_empty())
            && !run.is_over(started_ns)
        {
            let (at, mut now_ns) = (below(own.len() as u32, &mut rng) as usize, None);
            for _ in 0..stride {
                let tenant = (own[at], &tenants[own[at] as usize]);
                if !operate(workload, tenant, &mut rng, &mut composer)? {
                    own.swap_remove(at);
                    break;
                }
                let timed = now_ns.is_none().then_some(started_ns);
                tally.finish(timed, *now_ns.get_or_insert_with(|| run.now_ns()));
            }
            run.publish(&tally, &mut published);
        }
        Ok(tally)
    })
}

/// Runs one operation, unless the tenant has no more.
#[inline(always)]
fn operate(
    workload: &impl Workload,
    (number, tenant): (u32, &Tenant),
    rng: &mut Rng,
    composer: &mut Composer,
) -> Result<bool> {
    let Some((mut operation, first)) = workload.begin(number, rng, composer) else {
        return Ok(false);
    };
    let mut next = Some(first);
    while let Some(request) = next {
        let (one, many);
        let answer = match request {
            Request::Get { table, key } => {
                one = tenant.get(Table::new(table.number()), key)?;
                one.as_deref().map_or(Answer::Absent, Answer::Bytes)
            }
            Request::GetMany { keys } => {
                many = tenant.get_many(Table::DEFAULT, &Vec::from_iter(keys))?;
                let each =
                    many.iter().map(|it| it.as_deref().map_or(Answer::Absent, Answer::Bytes));
                Answer::List(each.collect())
            }
            Request::Put { table, key, value, ttl_ms: None } => {
                Answer::Number(tenant.put(Table::new(table.number()), key, value)?.0)
            }
            Request::Put { table, key, value, ttl_ms: Some(ttl_ms) } => {
                let expiry = Expiry::After(std::time::Duration::from_millis(ttl_ms));
                Answer::Number(
                    tenant.put_expiring(Table::new(table.number()), key, value, expiry)?.0,
                )
            }
            Request::Delete { key } => Answer::Number(tenant.delete(Table::DEFAULT, key)?.into()),
            Request::Increment { key } => {
                Answer::Number(tenant.increment(Table::DEFAULT, key, 1)?.try_into()?)
            }
            Request::Call { .. } => bail!("this workload makes calls; leave out --embedded"),
        };
        next = workload.advance(&mut operation, &answer, composer)?;
    }
    Ok(true)
}
