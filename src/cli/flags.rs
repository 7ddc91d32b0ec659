//! The flags that select tests and make promises about them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;

use super::loading::Loading;
use super::narrow::Narrow;
use super::{Blame, Result, complete};
use crate::event::Code;
use crate::label::{Label, Pattern, Scope};
use crate::load::{Options, Selection, Workspace};
use crate::plan::{self, Plan};

use crate::spec::{Drivers, Filter, Lane, Promises, Requirement, Signed, Size};
use crate::{report, suggest};

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Select {
    /// Such as //pkg:test, //pkg:all or //pkg/... [default: //...]. After `--`, -PATTERN subtracts
    #[arg(value_name = "PATTERN", add = complete::labels())]
    patterns: Vec<String>,
    /// Keep tests with any of these tags, and none of the -tags
    #[arg(
        long = "test_tag_filters",
        alias = "test-tag-filters",
        value_name = "TAGS",
        allow_hyphen_values = true
    )]
    tags: Option<String>,
    /// Keep tests of these sizes, and none of the -sizes
    #[arg(
        long = "test_size_filters",
        alias = "test-size-filters",
        value_name = "SIZES",
        allow_hyphen_values = true
    )]
    sizes: Option<String>,
    /// Leave out the tests of other backends [env: RULEGEN_BACKENDS]. With the flag, a run fails unless each gets a verdict
    #[arg(long = "backend", value_name = "NAME", value_delimiter = ',', add = complete::backends())]
    backends: Vec<String>,
    #[arg(skip)]
    enabled: Vec<String>,
    /// Use the tag filters and the promises of a lane of WORKSPACE
    #[arg(long, value_name = "NAME", add = complete::lanes())]
    pub lane: Option<String>,
    /// Keep the tests in whose label this is found
    #[arg(long = "filter", value_name = "REGEX", allow_hyphen_values = true)]
    name: Option<regex::Regex>,
    #[command(flatten)]
    pub narrow: Narrow,
    #[command(flatten)]
    pub loading: Loading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct Require {
    /// Fail with exit code 36 unless a test gets a verdict on such a device: cuda, cuda=2, vulkan=software
    #[arg(long = "require", value_name = "DRIVER[=N]", value_delimiter = ',')]
    required: Vec<Requirement>,
}

/// With none but negative ones, they subtract from everything.
pub fn patterns(
    texts: &[String],
    cwd: &str,
    own: &[String],
    is_package: impl Fn(&str) -> bool,
) -> Result<Vec<Pattern>> {
    let parse = |text: &String| Pattern::parse(text, cwd, own, &is_package).blame(Code::Usage);
    let mut patterns = texts.iter().map(parse).collect::<Result<Vec<_>>>()?;
    if patterns.iter().all(|pattern| pattern.negative) {
        patterns.insert(0, Pattern::everything());
    }
    Ok(patterns)
}

/// The backends that RULEGEN_BACKENDS enables, if it names any.
pub fn enabled_backends() -> Vec<String> {
    let list = std::env::var("RULEGEN_BACKENDS").unwrap_or_default();
    list.split([',', ';']).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

impl Select {
    /// What is emitted must not depend on the environment, so only `run` and `list` call this.
    pub fn read_environment(&mut self) {
        self.enabled = enabled_backends();
    }

    fn backends(&self) -> &[String] {
        if self.backends.is_empty() { &self.enabled } else { &self.backends }
    }

    pub fn workspace(&self) -> Result<Workspace> {
        self.workspace_with(Options::default())
    }

    pub fn workspace_with(&self, options: Options) -> Result<Workspace> {
        self.loading.open(Options { picked: self.backends().to_vec(), ..options })
    }

    pub fn lower(&self, workspace: &Workspace, selection: &Selection) -> Result<Plan> {
        let mut plan = plan::lower(workspace, selection)?;
        let (setting, root) = (&mut plan.setting, &workspace.layout.root);
        self.loading.relocate(&mut setting.origins, root)?;
        (setting.lane, setting.shard, setting.flags) =
            (self.lane.clone(), selection.portion.shard.clone(), self.loading.flags(root)?);
        // Some suites have a backend only if it is picked.
        if !workspace.settings.default_backends.is_empty() && !self.backends().is_empty() {
            setting.flags.insert(0, format!("RULEGEN_BACKENDS={}", self.backends().join(",")));
        }
        Ok(plan)
    }

    pub fn patterns(
        &self,
        cwd: &str,
        own: &[String],
        is_package: impl Fn(&str) -> bool,
    ) -> Result<Vec<Pattern>> {
        patterns(&self.patterns, cwd, own, is_package)
    }

    pub fn patterns_in(&self, workspace: &Workspace) -> Result<Vec<Pattern>> {
        self.patterns(&workspace.layout.cwd, &workspace.settings.own_names, |folder| {
            workspace.layout.is_package(folder)
        })
    }

    fn lane<'a>(&self, lanes: &'a BTreeMap<String, Lane>) -> Result<Option<&'a Lane>> {
        let find =
            |name: &String| lanes.get(name).ok_or_else(|| suggest::unknown("lane", name, lanes.keys()));
        self.lane.as_ref().map(find).transpose().blame(Code::Usage)
    }

    pub fn filter(&self, lanes: &BTreeMap<String, Lane>) -> Result<Filter> {
        let signed = |list: &Option<String>| Signed::new(list.iter().flat_map(|list| list.split(',')));
        let sizes = signed(&self.sizes);
        for size in sizes.wanted.iter().chain(&sizes.unwanted) {
            Size::parse(size).context("--test_size_filters").blame(Code::Usage)?;
        }
        let of_lane = self.lane(lanes)?.map(Lane::filter);
        Ok(Filter {
            tags: [signed(&self.tags)].into_iter().chain(of_lane).collect(),
            sizes,
            backends: self.backends().to_vec(),
            name: self.name.clone(),
        })
    }

    /// Refuses a `--backend` that no test has, unless `check` knows it.
    pub fn check_backends<'a>(
        &self,
        of_tests: impl Iterator<Item = &'a str> + Clone,
        check: impl Fn(&str) -> anyhow::Result<()>,
    ) -> Result<()> {
        let strangers = self.backends().iter().filter(|name| !of_tests.clone().any(|known| known == *name));
        strangers
            .into_iter()
            .try_for_each(|name| check(name))
            .context("in --backend or RULEGEN_BACKENDS")
            .blame(Code::Usage)
    }

    /// The selection, with all that its tests need linked.
    pub fn apply(&self, workspace: &Workspace, include_manual: bool) -> Result<Selection> {
        let mut selection = self.query(workspace, include_manual)?;
        workspace.link_tests(&mut selection)?;
        Ok(selection)
    }

    pub fn query(&self, workspace: &Workspace, include_manual: bool) -> Result<Selection> {
        let settings = &workspace.settings;
        let mut patterns = self.patterns_in(workspace)?;
        let is_last_failed = self.narrow.last_failed && self.patterns.is_empty();
        if is_last_failed {
            // Only their packages are loaded. A `manual` test among them was once asked for by name.
            let failures = self.narrow.failures(&workspace.layout.root)?;
            let packages: BTreeSet<&str> = failures.labels().map(Label::package).collect();
            let packages = packages.into_iter().filter(|package| workspace.layout.is_package(package));
            patterns = packages
                .map(|package| {
                    Ok(Pattern { negative: false, scope: Scope::Package(Label::new(package, "*")?) })
                })
                .collect::<Result<_>>()?;
        }
        let mut selection =
            workspace.query(&patterns, include_manual || is_last_failed, &self.filter(&settings.lanes)?)?;
        self.narrow.apply(workspace, &mut selection)?;
        let of_tests = selection.rules.iter().filter_map(|id| selection.graph[*id].backend());
        self.check_backends(of_tests, |name| settings.backend(name).map(drop))?;
        report::warn_of_unloaded(selection.unloaded().map(|(_, call)| call));
        Ok(selection)
    }

    pub fn promises(
        &self,
        require: &Require,
        lanes: &BTreeMap<String, Lane>,
        drivers: &Drivers,
    ) -> Result<Promises> {
        for requirement in &require.required {
            drivers.named(requirement.driver.as_str()).context("--require").blame(Code::Usage)?;
        }
        let mut promises = Promises {
            required: require.required.clone(),
            backends: self.backends.clone(),
            extent: self.narrow.extent(),
            ..Promises::default()
        };
        self.lane(lanes)?.iter().for_each(|lane| promises.extend(&lane.promises));
        Ok(promises)
    }

    pub fn has_filters(&self) -> bool {
        !self.flags().is_empty()
    }

    /// The flags again, without the patterns.
    pub fn flags(&self) -> Vec<String> {
        let flags =
            [("test_tag_filters", &self.tags), ("test_size_filters", &self.sizes), ("lane", &self.lane)];
        let given =
            flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
        let backends = self.backends.iter().map(|name| format!("--backend={name}"));
        given
            .chain(backends)
            .chain(self.name.iter().map(|name| format!("--filter={name}")))
            .chain(self.narrow.flags())
            .collect()
    }
}

impl Require {
    pub fn flags(&self) -> Vec<String> {
        self.required.iter().map(|requirement| format!("--require={requirement}")).collect()
    }
}
