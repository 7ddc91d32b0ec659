//! What a released version has written still opens whole, and runs.

use serde_json::Value;

use crate::workspace::{PROJECT, Results, Workspace};

fn workspace() -> Workspace {
    let mut ws = Workspace::empty("ws");
    ws.tool("cp", &["-r", &format!("{PROJECT}/tests/data/released/cfca862/."), "."]).is(0);
    ws.env.insert("RULEGEN_DEVICES_FILE", ws.root.join("inventory.json").display().to_string());
    ws
}

fn stored(ws: &Workspace, name: &str) -> Results {
    Results::read(&ws.root.join(name))
}

/// Whether `new` has all that `old` has. It may have more keys.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn its_plan_inventory_and_expectations_give_the_results_that_it_got() {
    let ws = workspace();
    let expected = stored(&ws, "merged.json").statuses();
    assert!(expected.values().any(|status| status == "xfailed"));
    assert_eq!(ws.run(0, &["--lane=one", "--plan=plan/plan.json"]).statuses(), expected);
    assert_eq!(ws.run(0, &["--lane=one"]).statuses(), expected);
}

#[test]
fn its_results_merge_whole_and_can_be_replaced() {
    let ws = workspace();
    let merged = stored(&ws, "merged.json").0;
    for inputs in [&["shard-1.json", "shard-2.json"][..], &["merged.json"]] {
        let reports = ["--results=new.json", "--html=r.html", "--junit=r.xml", "--markdown=r.md"];
        ws.rulegen(&[&["report"], inputs, &reports].concat()).is(0);
        assert!(holds(&stored(&ws, "new.json").0, &merged));
    }
    ws.rulegen(&["accept", "merged.json"]).is(0).says("0 added, 0 removed");
    ws.rulegen(&["run", "--results=shard-1.json"]).is(0);
    ws.rulegen(&["report", "shard-1.json", "--baseline=merged.json"]).is(0).lacks("Newly");
}
