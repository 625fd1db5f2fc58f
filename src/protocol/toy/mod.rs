//! `toy`: the client sends its digests, and the server says which it has. It is NOT private.
//!
//! The server learns every digest, and so any key that it can guess, and the answer. A client
//! learns of as many keys as it declared, even if it cheats. It comes from no paper.

use std::collections::HashSet;

use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::key::Digest;
use crate::protocol::parts::role::{
    Asks, ClientSide, Cost, Finish, Limit, Serve, Spec, Tags, each_key, refuses_nothing,
};
use crate::query::{IndexInfo, Task, Terms};
use crate::store::IndexView;

pub(crate) const SPEC: Spec = Spec {
    name: "toy",
    asks: Asks { intersect: Some(intersect), ..Asks::NONE },
    serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::None,
    enforces_min_count: false,
    only_named: Some(Limit { index_keys: 1 << 20, query_keys: 1 << 20 }),
    granted_by_default: false,
};

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    Cost { bytes: 33.0 * task.keys as f64, seconds: 1e-7 * (index.sizes.keys + task.keys) as f64 }
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let (keys, mut message) = (client.keys.all()?, Writer::new());
    for key in keys {
        message.raw(&key.0);
    }
    let found: Vec<bool> = client
        .link
        .exchange(&message.finish(), |reply| keys.iter().map(|_| reply.bool()).collect())?;
    Ok(Box::new(move || Ok(found)))
}

struct ToyServer {
    /// Taken by the only message.
    keys: Option<u64>,
}

fn serve(task: &Task, _terms: &Terms, _view: &mut IndexView) -> Result<Box<dyn Serve>> {
    Ok(Box::new(ToyServer { keys: Some(task.keys) }))
}

impl Serve for ToyServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        let keys = self.keys.take().ok_or_else(|| message.invalid("the query is over"))?;
        let asked = (0..keys).map(|_| message.array().map(Digest)).collect::<Result<Vec<_>>>()?;
        let mut missing: HashSet<_> = asked.iter().copied().collect();
        view.for_each_digests(1 << 14, &mut |digests| {
            for digest in digests {
                missing.remove(digest);
            }
            Ok(())
        })?;
        for digest in &asked {
            reply.bool(!missing.contains(digest));
        }
        Ok(())
    }
}
