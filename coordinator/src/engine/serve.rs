//! Hands each request to the code that deals with it.

use mflow_protocol::{Milestone, Reply, Request, Result, Rewrite};

use super::{Client, Engine, Parked};
use crate::store::{File, is_fatal};

impl Engine {
    pub(super) fn serve(&mut self, client: Client, request: Request) -> Result<()> {
        let served = self.dispatch(client, request);
        self.report_failure(client, served)
    }

    /// For a request that was to be answered later, and has failed.
    pub(super) fn report_failure(&mut self, client: Client, served: Result<()>) -> Result<()> {
        served.or_else(|error| {
            self.clients.unpark(client);
            self.clients.answer(client, Err(error))
        })
    }

    /// An arm that returns has parked the client, or answered it.
    fn dispatch(&mut self, client: Client, request: Request) -> Result<()> {
        let reply = match request {
            Request::Begin { agent, call, wait } => {
                let agent = self.tell_apart(client, agent, false);
                return self.begin(client, &agent, call, self.now + wait);
            }
            Request::End { agent, root, end } => {
                let agent = self.tell_apart(client, agent, false);
                return self.end(client, &agent, &root, end);
            }
            Request::Reached { agent, root, milestone } => {
                let agent = self.tell_apart(client, agent, milestone == Milestone::Started);
                return self.reached(client, agent, &root, milestone);
            }
            Request::SetTerms { agent, root, terms } => {
                self.set_terms(client, &agent, &root, terms)?
            }
            Request::Lock(request) => return self.lock(client, request),
            Request::Renew { id, token, duration } => self.renew(client, id, token, duration)?,
            Request::Release { id, token } => self.release(id, token).map(|()| Reply::Done)?,
            Request::Drop { id, token } => {
                return self
                    .release(id, token)
                    .or_else(|it| if is_fatal(&it) { Err(it) } else { Ok(()) });
            }
            Request::Watch { id, token } => return self.watch_lease(client, id, token),
            Request::Unlock { caller, places, force } => {
                self.unlock(client, &caller, &places, force)?
            }
            Request::Revoke { id, token, caller } => {
                self.revoke(client, &caller, id, token).map(|()| Reply::Done)?
            }
            Request::Locks { after } => Reply::Leases(self.list_leases(after)),
            Request::Identify(caller) => Reply::Agent(self.identify(client, &caller)?),
            Request::Events { after, wait } => {
                let events = self.store.events(after)?;
                if events.is_empty() && wait {
                    self.clients.park(client, Parked::Events(after.max(self.store.last_event())));
                    return Ok(());
                }
                Reply::Events(events)
            }
            Request::Contents(wanted) => return self.serve_contents(client, wanted),
            Request::HooksRan { root, agent, paths } => {
                return self.journal_commit_hooks(client, &root, agent, paths);
            }
            Request::Committed { root, receipts } => {
                let tree = self.tree(&root);
                for (path, receipt) in receipts {
                    self.store.add_receipt(&File { tree, path }, &receipt)?;
                }
                Reply::Done
            }
            Request::Post(events) => {
                events.into_iter().try_for_each(|what| self.emit(what))?;
                Reply::Position(self.store.last_event())
            }
            // Like any other write, a patch waits only for its own files.
            Request::Rewrite {
                id,
                caller,
                inside,
                rewrite: rewrite @ (Rewrite::Patch(_) | Rewrite::Tool { .. }),
            } => {
                return self.rewrite(client, id, &caller, inside, rewrite);
            }
            Request::Status => Reply::Status(self.status()?.into()),
            Request::AwaitRoom => {
                self.clients.park(client, Parked::Room);
                return Ok(());
            }
            Request::Stop => Reply::Done,
            history => return self.serve_once_caught_up(client, history),
        };
        self.clients.reply(client, reply);
        Ok(())
    }
}
