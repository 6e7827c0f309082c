//! A pod for one attempt, through the user's own `kubectl`.
//!
//! The pod belongs to a Job with a deadline and a time to live. Its own process only waits for the worker, which comes
//! through `kubectl exec`, since that keeps what the worker says out of the pod's log. When the worker has gone, or none
//! has come, that process ends, and Kubernetes removes the Job. So nothing here has to outlive pi.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::host::Host;
use crate::dialect::json::{items, text};
use crate::harness;
use crate::run::{limits, random_hex};
use crate::store::files;
use crate::store::settings::KubernetesSettings;
use crate::supervisor::{self, Command};

const ANSWER_BYTES: usize = 4_000_000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(400);
const LONGEST_POLL: Duration = Duration::from_secs(3);
/// A quota may be freed by others, who tell us nothing.
const QUOTA_POLL: Duration = Duration::from_secs(20);
/// Long enough to read why a pod has failed.
const TIME_TO_LIVE_SECONDS: u32 = 10;
const IMAGE_FAULTS: [&str; 4] = ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"];

/// This process's running pods on one host. While there are any, a start that waits for room is not hopeless.
#[derive(Default)]
struct RunningPods {
    running: Mutex<usize>,
    pod_ended: Notify,
}

static RUNNING_PODS: LazyLock<Mutex<BTreeMap<String, Arc<RunningPods>>>> = LazyLock::new(Mutex::default);

static DELETIONS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// For a process that is about to exit. A pod that never ran would otherwise stay until its deadline.
pub async fn finish_deleting_jobs() {
    DELETIONS.close();
    DELETIONS.wait().await;
}

/// Dropping it deletes the Job.
pub struct Pod {
    kubectl: Command,
    job: Option<String>,
    name: String,
    container: String,
    /// Present once it runs.
    counted_in: Option<Arc<RunningPods>>,
}

#[derive(Debug, PartialEq)]
enum Stage {
    Running,
    Waiting(String),
    OverQuota(String),
    Failed(String),
}

async fn ask(kubectl: &Command, args: &[&str], input: Vec<u8>) -> Result<Value, String> {
    let mut command = Command { input, ..kubectl.clone() };
    command.args(args);
    let said = supervisor::capture(&command, ANSWER_BYTES, ANSWER_TIMEOUT)
        .await
        .map_err(|error| format!("kubectl failed: {error}"))?;
    match said.code {
        Some(0) => Ok(serde_json::from_slice(&said.stdout).unwrap_or_default()),
        _ => Err(format!(
            "kubectl failed: {}",
            crate::run::text::one_line(said.stderr.trim().lines().last().unwrap_or_default(), 600)
        )),
    }
}

/// The user's `metadata` and `spec` for the pod.
async fn template(host: &Host, cluster: &KubernetesSettings, kubectl: &Command) -> Result<Value, String> {
    let whole: Value = match &cluster.pod_template {
        None => json!({"spec": {}}),
        Some(name) if !harness::place(name, &host.env).is_absolute() => {
            ask(kubectl, &["get", "podtemplate", "--output=json", "--", name], Vec::new()).await?
        }
        Some(name) => {
            let path = harness::place(name, &host.env);
            let unreadable = |cause: String| format!("its podTemplate {} cannot be read: {cause}", path.display());
            let file = files::read_whole_text(&path, ANSWER_BYTES).map_err(|error| unreadable(error.to_string()))?;
            serde_saphyr::from_str(&file).map_err(|error| unreadable(error.to_string()))?
        }
    };
    let template = whole.get("template").unwrap_or(&whole);
    let metadata =
        json!({"labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"]});
    let is_valid =
        template["spec"].is_object() && matches!(&template["spec"]["containers"][0], Value::Null | Value::Object(_));
    is_valid
        .then(|| json!({"metadata": metadata, "spec": template["spec"]}))
        .ok_or("its podTemplate has no `spec` of a pod".into())
}

fn manifest(host: &Host, cluster: &KubernetesSettings, mut template: Value, lifetime: Duration) -> Value {
    let spec = &mut template["spec"];
    let mut containers: Vec<_> = items(&spec["containers"]).cloned().collect();
    containers.resize(containers.len().max(1), json!({"name": "worker"}));
    let ours = &mut containers[0];
    ours["image"] = cluster.image.clone().map_or(ours["image"].take(), Value::from);
    (ours["command"], ours["args"]) = (json!([host.settings.program(), "worker", "--hold"]), Value::Null);
    (spec["containers"], spec["restartPolicy"]) = (containers.into(), "Never".into());
    // An agent has no business with the cluster, unless the template says so.
    if spec["serviceAccountName"].is_null() && spec["automountServiceAccountToken"].is_null() {
        spec["automountServiceAccountToken"] = false.into();
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"labels": {"app.kubernetes.io/managed-by": env!("CARGO_PKG_NAME")}},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": lifetime.saturating_add(host.settings.start_timeout()).min(limits::LONGEST_POD).as_secs(),
            "ttlSecondsAfterFinished": TIME_TO_LIVE_SECONDS,
            "template": template,
        },
    })
}

fn stage_of(pod: &Value, container: &str, host: &Host) -> Stage {
    let status = &pod["status"];
    let ours = items(&status["containerStatuses"]).find(|own| own["name"] == container).map(|own| &own["state"]);
    let states = items(&status["initContainerStatuses"]).map(|own| &own["state"]).chain(ours);
    for waiting in states.map(|state| &state["waiting"]) {
        let (reason, message) = (text(&waiting["reason"]), text(&waiting["message"]));
        if IMAGE_FAULTS.contains(&reason) {
            return Stage::Failed(format!("its image cannot be had ({reason}: {message})"));
        } else if reason.starts_with("CreateContainer") {
            return Stage::Failed(format!("its container cannot be made ({message})"));
        }
    }
    let unscheduled =
        items(&status["conditions"]).find(|own| own["type"] == "PodScheduled" && own["status"] == "False");
    match (ours, unscheduled) {
        (Some(state), _) if state["running"].is_object() => Stage::Running,
        (Some(state), _) if state["terminated"].is_object() => Stage::Failed(
            format!(
                "{} (exit {}) {}",
                host.lacks_program(),
                state["terminated"]["exitCode"],
                text(&state["terminated"]["message"])
            )
            .trim_end()
            .into(),
        ),
        _ if status["phase"] == "Failed" => Stage::Failed(format!("its pod failed ({})", text(&status["message"]))),
        (_, Some(condition)) => {
            Stage::Waiting(format!("its pod cannot be scheduled ({})", text(&condition["message"])))
        }
        _ => Stage::Waiting("its pod is still starting".into()),
    }
}

fn refused(message: &str) -> Stage {
    match message.split_once("exceeded quota: ") {
        Some((_, quota)) => Stage::OverQuota(format!("the namespace's quota is used up ({quota})")),
        None => Stage::Failed(format!("the cluster refused its pod ({message})")),
    }
}

impl Pod {
    /// Returns once its container runs.
    pub async fn start(
        host: &Host,
        cluster: &KubernetesSettings,
        lifetime: Duration,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<Self, String> {
        let mut kubectl = host.command("kubectl")?;
        kubectl.options([("--context", cluster.context.as_ref()), ("--namespace", cluster.namespace.as_ref())]);
        let manifest = manifest(host, cluster, template(host, cluster, &kubectl).await?, lifetime);
        let container = text(&manifest["spec"]["template"]["spec"]["containers"][0]["name"]).to_owned();
        let pods = RUNNING_PODS.lock().entry(host.name.clone()).or_default().clone();
        let mut pod = Self { kubectl, job: None, name: String::new(), container, counted_in: None };
        let (patience, mut hopeful_at, mut poll) = (host.settings.start_timeout(), Instant::now(), FIRST_POLL);
        let mut full_quota = None;
        loop {
            let stage = match pod.job.clone() {
                None => pod.create(manifest.clone()).await?,
                Some(job) => pod.look(&job, host, poll > 2 * FIRST_POLL).await?,
            };
            let why = match &stage {
                Stage::Running => break,
                Stage::Failed(cause) => return Err(cause.clone()),
                Stage::OverQuota(why) => &*full_quota.insert(why.clone()),
                // Until a new Job has a pod, the cause is still what refused the last one.
                Stage::Waiting(why) => full_quota.as_ref().filter(|_| pod.name.is_empty()).unwrap_or(why),
            };
            if *pods.running.lock() > 0 {
                hopeful_at = Instant::now();
            }
            let Some(left) = patience.checked_sub(hopeful_at.elapsed()) else {
                return Err(format!("{why}. To wait longer, raise delegate.hosts.{}.startTimeoutMs", host.name));
            };
            tell(why.clone());
            if let Stage::OverQuota(_) = stage {
                // Its controller would try again ever more rarely, and the Job would wait on if pi died.
                pod.delete().await;
                if tokio::time::timeout(QUOTA_POLL.min(left), pods.pod_ended.notified()).await.is_ok() {
                    hopeful_at = Instant::now();
                }
                poll = FIRST_POLL;
            } else {
                tokio::time::sleep(poll).await;
                poll = (poll * 3 / 2).min(LONGEST_POLL);
            }
        }
        *pods.running.lock() += 1;
        pod.counted_in = Some(pods);
        Ok(pod)
    }

    async fn create(&mut self, mut manifest: Value) -> Result<Stage, String> {
        let job = self.job.insert(format!("pi-deputy-{}", random_hex(12)));
        manifest["metadata"]["name"] = job.as_str().into();
        match ask(&self.kubectl, &["create", "--validate=false", "--filename=-"], manifest.to_string().into()).await {
            Ok(_) => Ok(Stage::Waiting("its pod is still starting".into())),
            Err(cause) if cause.contains("exceeded quota") => Ok(refused(&cause)),
            Err(cause) => Err(cause),
        }
    }

    /// Only a Job's events say why it has no pod, and they are worth asking for once that `is_overdue`.
    async fn look(&mut self, job: &str, host: &Host, is_overdue: bool) -> Result<Stage, String> {
        let pods =
            ask(&self.kubectl, &["get", "pods", "--output=json", &format!("--selector=job-name={job}")], Vec::new())
                .await?;
        if let Some(pod) = items(&pods["items"]).next() {
            self.name = text(&pod["metadata"]["name"]).to_owned();
            return Ok(stage_of(pod, &self.container, host));
        }
        if !self.name.is_empty() {
            return Ok(Stage::Failed("its pod was deleted before it ran".into()));
        }
        let selector = format!("--field-selector=involvedObject.name={job},reason=FailedCreate");
        let events = match is_overdue {
            true => {
                ask(&self.kubectl, &["get", "events", "--output=json", &selector], Vec::new()).await.unwrap_or_default()
            }
            false => Value::Null,
        };
        let waiting = || Stage::Waiting("its Job has no pod yet".into());
        Ok(items(&events["items"]).last().map_or_else(waiting, |event| refused(text(&event["message"]))))
    }

    /// The start of the command line that runs a program in it.
    pub fn exec(&self) -> Command {
        let mut command = self.kubectl.clone();
        command.args(["exec", "--stdin", "--container", &self.container, &self.name, "--"]);
        command
    }

    /// What has become of it, if that explains a lost link.
    pub async fn fate(&self) -> Option<String> {
        let pod = ask(&self.kubectl, &["get", "pod", "--ignore-not-found", "--output=json", &self.name], Vec::new())
            .await
            .ok()?;
        let ended = items(&pod["status"]["containerStatuses"]).map(|own| &own["state"]["terminated"]["reason"]);
        let reasons: Vec<_> = ended.chain([&pod["status"]["reason"]]).map(text).collect();
        match ["OOMKilled", "Evicted", "DeadlineExceeded"].into_iter().find(|reason| reasons.contains(reason)) {
            Some(reason) => Some(format!("its pod was ended ({reason})")),
            None => {
                (pod.is_null() || !pod["metadata"]["deletionTimestamp"].is_null()).then(|| "its pod was deleted".into())
            }
        }
    }

    /// The future holds all that it needs, so it can outlive this.
    pub fn delete(&mut self) -> impl Future<Output = ()> + use<> {
        let (kubectl, job, pods) = (self.kubectl.clone(), self.job.take(), self.counted_in.take());
        async move {
            if let Some(job) = job
                && let Err(cause) =
                    ask(&kubectl, &["delete", "job", "--wait=false", "--ignore-not-found", &job], Vec::new()).await
            {
                tracing::warn!(cause, "cannot delete a Job");
            }
            if let Some(pods) = pods {
                *pods.running.lock() -= 1;
                pods.pod_ended.notify_one();
            }
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            DELETIONS.spawn_on(self.delete(), &runtime);
        }
    }
}
