//! The functions of the WORKSPACE file.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Context as _, Result, bail, ensure};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::UnpackDictEntries;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::{NoneOr, NoneType};

use crate::device::{Device, Driver, Inventory};
use crate::load::context::Context;
use crate::probe;
use crate::spec::{
    Backend, BuiltFile, DeclaredDriver, Lane, Promises, RemotePool, Requirement, Settings, TestRule,
};

/// The settings that Bazel does not have.
pub const NAMES: [&str; 8] =
    ["backend", "default_backends", "driver", "expectations", "lane", "prebuilt", "remote_pool", "test_rule"];

type Strings = UnpackListOrTuple<String>;

/// The settings of the first pass, during the second.
fn known<'a>(eval: &Evaluator<'_, 'a, '_>) -> Option<&'a Settings> {
    Context::of(eval).declared.borrow_mut().wants_second_pass = true;
    Some(&*Context::of(eval).settings).filter(|settings| settings.name.is_some())
}

fn insert_once<K: Ord + Display, V>(
    map: &mut BTreeMap<K, V>,
    what: &str,
    name: K,
    value: V,
) -> Result<NoneType> {
    if map.contains_key(&name) {
        bail!("the {what} \"{name}\" is declared twice");
    }
    map.insert(name, value);
    Ok(NoneType)
}

fn check_word(what: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') || !name.chars().all(allowed) {
        bail!("invalid {what} {name:?}: use a letter, and then letters, digits, \"_\", \"-\" and \".\"");
    }
    Ok(())
}

#[starlark_module]
pub fn functions(builder: &mut GlobalsBuilder) {
    fn workspace<'v>(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] managed_directories: Option<starlark::values::Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let _ = managed_directories;
        check_word("workspace name", &name)?;
        let settings = &mut Context::of(eval).declared.borrow_mut().settings;
        settings.own_names.push(name.clone());
        if settings.name.replace(name).is_some() {
            bail!("workspace() is called twice");
        }
        Ok(NoneType)
    }

    fn backend(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] driver: String,
        #[starlark(require = named, default = Strings::default())] args: UnpackListOrTuple<String>,
        #[starlark(require = named, default = UnpackDictEntries::default())] env: UnpackDictEntries<
            String,
            String,
        >,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        if name.is_empty() || name.contains(char::is_control) {
            bail!("invalid backend name {name:?}");
        }
        known(eval).map(|settings| settings.drivers.named(&driver)).transpose()?;
        let backend = Backend { driver, args: args.items, env: env.entries, devices: 0 };
        insert_once(&mut Context::of(eval).declared.borrow_mut().settings.backends, "backend", name, backend)
    }

    fn default_backends(names: UnpackListOrTuple<String>, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        if let Some(settings) = known(eval) {
            names.items.iter().try_for_each(|name| settings.backend(name).map(drop))?;
        }
        Context::of(eval).declared.borrow_mut().settings.default_backends = names.items;
        Ok(NoneType)
    }

    fn expectations(file: String, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        crate::label::Label::new("", &file).context("expected a path in the workspace")?;
        Context::of(eval).declared.borrow_mut().settings.expectations = Some(file);
        Ok(NoneType)
    }

    fn driver(
        #[starlark(require = named)] name: String,
        #[starlark(require = named, default = Strings::default())] probe: UnpackListOrTuple<String>,
        #[starlark(require = named, default = NoneOr::None)] select_env: NoneOr<String>,
        #[starlark(require = named, default = Strings::default())] health: UnpackListOrTuple<String>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        check_word("driver name", &name)?;
        let driver = Driver::new(&name);
        if driver.is_cpu() {
            bail!("\"{name}\" is a CPU driver, which has no devices to probe");
        } else if probe.items.is_empty() && !driver.is_gpu() {
            bail!("the driver \"{name}\" is not built in, so it needs a \"probe\" command");
        }
        let select_env = select_env.into_option();
        select_env.iter().try_for_each(|variable| check_word("select_env", variable))?;
        let declared = DeclaredDriver { probe: probe.items, select_env, health: health.items };
        insert_once(
            &mut Context::of(eval).declared.borrow_mut().settings.drivers.0,
            "driver",
            driver,
            declared,
        )
    }

    fn prebuilt(
        #[starlark(require = named)] label: &str,
        #[starlark(require = named, default = NoneOr::None)] path: NoneOr<String>,
        #[starlark(require = named, default = Strings::default())] data: UnpackListOrTuple<String>,
        #[starlark(require = named, default = false)] installed: bool,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        ensure!(
            !installed || (path.is_none() && data.items.is_empty()),
            "what is installed has no \"path\" and no \"data\""
        );
        data.items
            .iter()
            .try_for_each(|pattern| glob::Pattern::new(pattern).map(drop))
            .context("in \"data\"")?;
        let file = (!installed).then(|| path.into_option().unwrap_or_else(|| "{name}".to_owned()));
        let own = known(eval).map_or(&[][..], |settings| &settings.own_names);
        Context::of(eval).declared.borrow_mut().settings.prebuilts.add(
            label,
            BuiltFile { file, data: data.items },
            own,
        )?;
        Ok(NoneType)
    }

    fn test_rule(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] command: UnpackListOrTuple<String>,
        #[starlark(require = named, default = UnpackDictEntries::default())] env: UnpackDictEntries<
            String,
            String,
        >,
        #[starlark(require = named, default = Strings::default())] data: UnpackListOrTuple<String>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        ensure!(!command.items.is_empty(), "\"command\" needs at least a program");
        let rule = TestRule { command: command.items, env: env.entries, data: data.items };
        insert_once(&mut Context::of(eval).declared.borrow_mut().settings.test_rules, "test rule", name, rule)
    }

    fn remote_pool(
        #[starlark(require = named)] name: String,
        #[starlark(require = named)] drivers: UnpackListOrTuple<String>,
        #[starlark(require = named, default = NoneOr::None)] properties: NoneOr<
            UnpackDictEntries<String, String>,
        >,
        #[starlark(require = named, default = NoneOr::None)] devices: NoneOr<u32>,
        #[starlark(require = named, default = NoneOr::None)] facts: NoneOr<starlark::values::Value>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        check_word("pool name", &name)?;
        let Some(settings) = known(eval) else { return Ok(NoneType) };
        let drivers: Vec<Driver> =
            drivers.items.iter().map(|name| settings.drivers.named(name)).collect::<Result<_>>()?;
        let is_cpu = drivers.iter().all(Driver::is_cpu);
        ensure!(
            !drivers.is_empty() && (is_cpu || !drivers.iter().any(Driver::is_cpu)),
            "\"drivers\" is either [\"cpu\"], or drivers that have devices"
        );
        let devices = devices.into_option().map(|count| count as usize);
        ensure!(devices <= Some(1024), "\"devices\" is the most that one test can get, and at most 1024");
        let mut stated = facts
            .into_option()
            .map(|facts| facts.to_json_value())
            .transpose()?
            .unwrap_or_else(|| serde_json::json!({}));
        let selectors = drivers.iter().map(|driver| (driver.to_string(), "0".into())).collect();
        let entries = stated.as_object_mut().context("\"facts\" must be a dict")?;
        entries.extend([
            ("name".into(), name.clone().into()),
            ("drivers".into(), serde_json::Value::Object(selectors)),
        ]);
        let mut device: Device = serde_json::from_value(stated).context("in \"facts\"")?;
        if is_cpu {
            device.drivers.clear();
        } else {
            device =
                Inventory { devices: vec![device] }.checked(&settings.drivers.names())?.devices.remove(0);
        }
        let properties = properties.into_option().map(|properties| properties.entries.into_iter().collect());
        let pools = &mut Context::of(eval).declared.borrow_mut().settings.pools;
        ensure!(pools.iter().all(|pool| pool.device.name != name), "the pool \"{name}\" is declared twice");
        pools.push(RemotePool::new(device, devices, properties));
        Ok(NoneType)
    }

    fn lane(
        #[starlark(require = named)] name: String,
        #[starlark(require = named, default = Strings::default())] require: UnpackListOrTuple<String>,
        #[starlark(require = named, default = NoneOr::None)] devices: NoneOr<String>,
        #[starlark(require = named, default = Strings::default())] tag_filters: UnpackListOrTuple<String>,
        #[starlark(require = named, default = 0)] min_passed: u32,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        let context = Context::of(eval);
        let required: Vec<Requirement> =
            require.items.iter().map(|text| text.parse()).collect::<Result<_>>()?;
        let mut promises = Promises { required, min_passed: min_passed as usize, ..Promises::default() };
        let mut assumed = Vec::new();
        if let Some(settings) = known(eval) {
            for requirement in &promises.required {
                settings.drivers.named(requirement.driver.as_str())?;
            }
            if let Some(path) = devices.into_option().filter(|_| !context.declared.borrow().skips_inventories)
            {
                context.layout.consult(&path);
                let inventory = probe::read_inventory(&context.layout.root.join(&path), &settings.drivers);
                let inventory = inventory.context("the lane's \"devices\"")?;
                promises.offer(&inventory);
                assumed = inventory.devices;
            }
        }
        let lane = Lane { tag_filters: tag_filters.items, promises, devices: assumed };
        insert_once(&mut context.declared.borrow_mut().settings.lanes, "lane", name, lane)
    }
}
