//! What a turn runs with: its settings, laid over the user's and held under the repository's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mflow_agent::Secrets;
use mflow_agent::budget::Limits;
use mflow_agent::models::{Model, Models, Role};
use mflow_agent::permissions::{Mode, Policy, Profile};
use mflow_client::worktree::Worktree;
use mflow_coordinator::room::Membership;
use mflow_harness::Environment;
use mflow_platform::files::shown;
use mflow_protocol::{Error, Result};

use super::drivers;
use crate::config::{Ceilings, UserConfig};
use crate::session::{Driver, Session, Settings};

#[derive(Clone)]
pub struct Setup {
    pub settings: Settings,
    pub policy: Policy,
    widest_mode: Mode,
    pub limits: Limits,
    /// Somebody set a limit on cost, so it must be measurable.
    pub counts_cost: bool,
    pub worktree: Worktree,
    pub folder: PathBuf,
    pub environment: Arc<Environment>,
    pub secrets: Secrets,
    pub config: Arc<UserConfig>,
    pub models: Arc<Models>,
}

impl Setup {
    /// `asked` is for this turn, and goes over the session's own settings.
    pub fn new(session: &Session, asked: Settings, environment: Arc<Environment>) -> Result<Self> {
        check_change(session, &asked)?;
        let (worktree, folder) =
            (Worktree::at(&session.worktree.to_path()), session.folder.to_path());
        if !folder.is_dir() {
            return Err(Error::config(format!(
                "{}, where {} works, is gone",
                shown(&folder),
                session.id
            ))
            .hint("start a new session; `mflow session export` prints this one"));
        }
        let settings = asked.over(&session.settings);
        let (config, ceilings) = (UserConfig::load(&environment)?, Ceilings::load(&worktree)?);
        let models = config.models_for(worktree.main(), &environment)?;
        let profile =
            settings.profile.or(config.permissions.profile).unwrap_or(Profile::WorkspaceDev);
        let mode = settings.mode.or(config.permissions.mode).unwrap_or(Mode::Manual);
        let chosen = settings.limits.or(config.budget);
        let invite =
            Membership::load(&worktree.state).ok().flatten().map(|membership| membership.invite);
        let of_room = invite
            .into_iter()
            .flat_map(|it| [Some(it.to_text()), Some(it.secret.reveal().to_owned()), it.token]);
        Ok(Self {
            policy: Policy {
                profile: profile.min(ceilings.permissions.profile.unwrap_or(profile)),
                mode: mode.min(ceilings.permissions.mode.unwrap_or(mode)),
            },
            widest_mode: ceilings.permissions.mode.unwrap_or(Mode::Auto),
            limits: chosen.or(Limits::DEFAULT).within(ceilings.budget),
            counts_cost: chosen.or(ceilings.budget).max_cost.is_some(),
            secrets: Secrets::new(
                &environment,
                models.key_variables(),
                of_room.flatten().collect(),
            ),
            settings,
            worktree,
            folder,
            environment,
            config: config.into(),
            models: models.into(),
        })
    }

    /// For a turn that is about to start, with mflow's own file at `program`.
    pub fn checked(
        session: &Session,
        asked: Settings,
        environment: Arc<Environment>,
        program: &Path,
    ) -> Result<Self> {
        let setup = Self::new(session, asked, environment)?;
        setup.check(session, program).map(|()| setup)
    }

    /// A task is given in order to have files changed, so unless a mode was chosen, it may edit.
    pub fn edit_unless_told_otherwise(&mut self) {
        if self.settings.mode.or(self.config.permissions.mode).is_none() {
            self.policy.mode = Mode::AcceptEdits.min(self.widest_mode);
        }
    }

    pub fn driver(&self) -> Driver {
        self.settings.harness.unwrap_or(Driver::Mflow)
    }

    /// Whether the built-in agent is to run, and no provider has been set up for it.
    pub fn lacks_model(&self) -> bool {
        let role = if self.policy.mode == Mode::Plan { Role::Plan } else { Role::Build };
        let chosen = self.settings.model.as_deref().or(self.models.chosen_for(role));
        self.driver().harness().is_none()
            && chosen.or(self.models.chosen_for(Role::Default)).is_none()
    }

    /// Refuses now what would fail once the turn is under way.
    pub fn check(&self, session: &Session, program: &Path) -> Result<()> {
        match self.driver().harness() {
            Some(harness) => drivers::check(harness, self, program).map(drop),
            None => self.model(session).map(drop),
        }
    }

    pub fn model(&self, session: &Session) -> Result<Model> {
        let for_subagents = session.parent.as_ref().and(self.models.chosen_for(Role::Subagent));
        let model = match for_subagents.or(self.settings.model.as_deref()) {
            Some(id) => self.models.named(id)?,
            None => self.models.for_role(if self.policy.mode == Mode::Plan {
                Role::Plan
            } else {
                Role::Build
            })?,
        };
        if self.counts_cost && !model.is_priced() {
            return Err(Error::usage(format!("the cost of {} is unknown, so it can't be limited", model.id())).hint(format!(
                "use --max-tokens, or give its `input` and `output` prices under [providers.{}.models.{:?}]",
                model.provider.name, model.name
            )));
        }
        Ok(model)
    }
}

fn check_change(session: &Session, asked: &Settings) -> Result<()> {
    let id = &session.id;
    if let (Some(own), Some(wider)) = (session.settings.profile, asked.profile)
        && wider > own
    {
        return Err(Error::refused(format!("{id} is {own}, and a profile can only be narrowed"))
            .hint(format!("start a new session with --profile {wider}")));
    }
    match asked.harness {
        Some(other) if other != session.driver() && session.usage.steps > 0 => {
            Err(Error::usage(format!("{id} is a session of {}, not of {other}", session.driver()))
                .hint("leave --harness out, or start a new session"))
        }
        _ => Ok(()),
    }
}
