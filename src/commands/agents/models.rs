//! `mflow models`, `mflow cache`, and the part of `setup` that connects a provider.

use std::path::PathBuf;

use mflow_agent::models::{Api, CacheRules, Models, Provider, Role};
use mflow_agent::provider::{Provider as _, Wire};
use mflow_platform::files::shown;
use mflow_protocol::text::one_line;
use mflow_protocol::{Error, Result};
use mflow_supervisor::config::UserConfig;
use mflow_supervisor::turns::block_on;
use serde_json::json;

use crate::args::{CacheCommand, CacheTarget};
use crate::context::{Context, environment};
use crate::output::{DIM, GOOD, Output, paint, section, table};

fn load(context: &Context) -> Result<Models> {
    let environment = environment();
    UserConfig::load(&environment)?.models_for(context.worktree.main(), &environment)
}

fn config_path() -> Result<PathBuf> {
    UserConfig::path(&environment()).ok_or_else(|| {
        Error::config("there is no folder for your configuration")
            .hint("set HOME or XDG_CONFIG_HOME")
    })
}

pub fn list(context: &Context, out: &mut Output) -> Result<u8> {
    let models = load(context)?;
    let role_of = |role: &Role| {
        Some((
            *role,
            models
                .chosen_for(*role)
                .or(models.chosen_for(Role::Default).filter(|_| *role != Role::Title))?,
        ))
    };
    let roles: Vec<_> = Role::ALL.iter().filter_map(role_of).collect();
    let item = |provider: &Provider| {
        let mut item = json!(provider);
        item["ready"] = provider.is_ready().into();
        item
    };
    let data = json!({
        "items": models.providers.iter().map(item).collect::<Vec<_>>(),
        "roles": roles.iter().copied().collect::<std::collections::BTreeMap<_, _>>(),
    });
    if let (Err(error), []) = (models.for_role(Role::Default), &roles[..]) {
        out.comment(&format!("No model is chosen: {}.", error.hint));
    }
    Ok(out.result("models.listed", &data, || {
        let provider_row = |provider: &Provider| {
            let key = match (&provider.key, provider.key_variables.first()) {
                (Some(_), _) => paint(GOOD, "has a key"),
                (None, Some(variable)) => paint(DIM, format_args!("needs {variable}")),
                (None, None) => "needs no key".to_owned(),
            };
            vec![one_line(&provider.name).into_owned(), provider.api.to_string(), key]
        };
        let role_row = |(role, id): &(Role, &str)| {
            let price = match models.named(id) {
                Ok(model) => model.facts.input.zip(model.facts.output).map_or_else(
                    || "price unknown".to_owned(),
                    |(input, output)| format!("${input} in, ${output} out, a million tokens"),
                ),
                Err(error) => error.message,
            };
            vec![role.to_string(), one_line(id).into_owned(), paint(DIM, price)]
        };
        (section("Providers", &table(2, models.providers.iter().map(provider_row)))
            + &section("Roles", &table(2, roles.iter().map(role_row))))
            .trim_start()
            .to_owned()
    }))
}

pub fn ask(context: &Context, name: &str, out: &mut Output) -> Result<u8> {
    let provider = load(context)?.named(&format!("{name}/any"))?.provider;
    let names = block_on(Wire::default().model_names(&provider))??;
    let item = |name: &String| {
        let id = format!("{}/{name}", provider.name);
        json!({ "id": id, "facts": provider.models.get(name) })
    };
    let items: Vec<_> = names.iter().map(item).collect();
    Ok(out.items("models.listed", &items, "It has no models.", || {
        table(0, names.iter().map(|name| vec![format!("{}/{}", provider.name, one_line(name))]))
    }))
}

pub fn cache(context: &Context, command: Option<CacheCommand>, out: &mut Output) -> Result<u8> {
    if let Some(CacheCommand::Enable(target) | CacheCommand::Disable(target)) = &command {
        let CacheTarget { global, provider, model } = target;
        provider.as_deref().map(|name| load(context)?.provider(name).map(drop)).transpose()?;
        let (key, project) = (
            CacheRules::key(provider.as_deref(), model.as_deref()),
            (!global).then(|| context.worktree.main()),
        );
        UserConfig::set_cache_rule(
            &config_path()?,
            project,
            &key,
            matches!(command, Some(CacheCommand::Enable(_))),
        )?;
    }
    let models = load(context)?;
    let effect = |api| match api {
        Api::Anthropic => "marks the prompt's prefix",
        Api::OpenAi | Api::OpenAiResponses => {
            "sends a cache key to OpenAI; a server may cache either way"
        }
        Api::OpenRouter => "marks the prefix for Anthropic's models; others cache either way",
        Api::Gemini | Api::Ollama => "no effect: it caches by itself",
        Api::Bedrock => "no effect: mflow can't ask it to cache",
    };
    let states = || {
        models
            .providers
            .iter()
            .map(|it| (&it.name, models.asks_for_cache(&it.name, ""), effect(it.api)))
    };
    let items: Vec<_> = states().map(|(name, enabled, effect)| json!({ "provider": name, "enabled": enabled, "effect": effect })).collect();
    let [project, global] = &models.cache;
    let data = json!({ "enabled": models.asks_for_cache("", ""), "items": items, "project": project, "global": global });
    let switch = |is_on| if is_on { paint(GOOD, "on") } else { "off".to_owned() };
    let rules = |rules: &CacheRules| {
        table(
            2,
            rules.0.iter().map(|(key, is_on)| vec![one_line(key).into_owned(), switch(*is_on)]),
        )
    };
    Ok(out.result("cache.status", &data, || {
        table(
            0,
            states().map(|(name, is_on, effect)| {
                vec![one_line(name).into_owned(), switch(is_on), paint(DIM, effect)]
            }),
        ) + &section("Rules for this project", &rules(project))
            + &section("Rules for all projects", &rules(global))
    }))
}

/// Asks for a model, unless one is ready. A key itself is never asked for, and never written.
pub fn connect_provider(
    context: &Context,
    ask: impl Fn(&str, &str) -> Result<String>,
    out: &Output,
) -> Result<()> {
    let models = load(context)?;
    if models.for_role(Role::Default).is_ok() {
        return Ok(());
    }
    // Coordination needs no model, so a script that has no answer for this has lost nothing.
    let id =
        ask("For mflow's own agent, name a model as PROVIDER/MODEL, like ollama/qwen3.", "none")
            .unwrap_or_else(|_| "none".to_owned());
    let Some((provider, _)) = id.split_once('/') else {
        out.comment("No model is connected. Other agents are guarded without one.");
        return Ok(());
    };
    let (path, provider) = (config_path()?, provider.to_ascii_lowercase());
    let mut settings = vec![(vec!["models", "default"], id.clone())];
    if models.provider(&provider).is_err() {
        settings.push((
            vec!["providers", &provider, "base_url"],
            ask("The URL of its OpenAI-compatible server.", "http://127.0.0.1:8080/v1")?,
        ));
        let variable = Some(ask("The name of the variable that holds its key.", "none")?)
            .filter(|name| name != "none");
        settings.extend(variable.map(|name| (vec!["providers", &provider, "api_key_env"], name)));
    }
    UserConfig::set(&path, settings)?;
    out.comment(&format!("Wrote {}.", shown(&path)));
    if let Err(error) = load(context)?.for_role(Role::Default) {
        out.comment(&format!("Still to do: {}.", error.hint));
    }
    Ok(())
}
