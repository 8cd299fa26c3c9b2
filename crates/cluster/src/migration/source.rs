//! A source's side of a move: it says when it has stopped serving, and then answers pulls.

use std::sync::Arc;

use parking_lot::Mutex;
use tenon_store::engine::Departure;

use super::tap::Opened;
use crate::error::{Error, Result};
use crate::message::{Pull, Session, reply};
use crate::{Message, Move, Node, StoreId};

/// The moves that have been opened, for as long as the map has them.
#[derive(Default)]
pub struct Departures(Mutex<State>);

#[derive(Default)]
struct State {
    moves: Vec<Move>,
    open: Vec<Open>,
}

struct Open {
    source: StoreId,
    order: Move,
    session: Session,
    departure: Arc<Departure>,
}

impl Departures {
    /// Call it before the store serves or drops what any other move had.
    pub fn keep_only(&self, moves: &[Move]) {
        let mut state = self.0.lock();
        state.moves = moves.to_vec();
        state.open.retain(|open| moves.contains(&open.order));
    }

    pub fn answer(&self, session: Session, pull: Pull) -> Result<Message> {
        let departure = self.find(session)?;
        let answer = match pull {
            Pull::Keys(wants) => departure
                .pull_keys(&wants)
                .map(|(count, cargo)| reply((count, departure.stamp()), cargo)),
            Pull::ColdSegments => {
                Ok(reply((departure.cold_segments(), departure.stamp()), Vec::new()))
            }
            Pull::Segment(number) => {
                departure.lend(number).map(|(lent, bytes)| reply((lent, departure.stamp()), bytes))
            }
            Pull::Span { span, unlent } => departure
                .pull(&span, unlent.as_ref())
                .map(|(end, cargo)| reply((end, departure.stamp()), cargo)),
        }?;
        // What it has read counts only if the records were still the move's.
        self.find(session).map(|_| answer)
    }

    fn find(&self, session: Session) -> Result<Arc<Departure>> {
        let state = self.0.lock();
        state
            .open
            .iter()
            .find(|it| it.session == session)
            .map(|it| it.departure.clone())
            .ok_or_else(unknown)
    }

    /// Adds `new`, unless that move is open already.
    fn add(&self, new: Open) -> Result<(Session, Arc<Departure>)> {
        let mut state = self.0.lock();
        state.moves.contains(&new.order).then_some(()).ok_or_else(unknown)?;
        let at =
            state.open.iter().position(|it| (it.source, &it.order) == (new.source, &new.order));
        let at = at.unwrap_or_else(|| {
            state.open.push(new);
            state.open.len() - 1
        });
        Ok((state.open[at].session, state.open[at].departure.clone()))
    }
}

fn unknown() -> Error {
    Error::peer("the move has changed, or the node has restarted")
}

impl Node {
    pub(crate) async fn open_departure(
        &self,
        source: StoreId,
        order: Move,
        revision: u64,
    ) -> Result<Message> {
        self.catch_up(revision).await?;
        let store =
            self.store_of(source).ok_or_else(|| Error::peer("the store's copy is not open yet"))?;
        let departure = Departure::new(&store, &order.parts)
            .ok_or_else(|| Error::peer("a table is being cleared"))?;
        if source == self.id {
            self.within(self.patience(), self.durable())
                .await
                .ok_or_else(|| Error::peer("its last writes are not durable yet"))??;
        }
        let new = Open {
            source,
            order,
            session: Session(self.world.random()),
            departure: Arc::new(departure),
        };
        let (session, departure) = self.departures.add(new)?;
        let (hot, records) = (departure.hot_records(), departure.estimate());
        self.departures.find(session)?;
        Ok(reply(Opened { session, stamp: departure.stamp(), records }, hot))
    }
}
