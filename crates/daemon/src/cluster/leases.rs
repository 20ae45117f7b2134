//! The three calls to Kubernetes' API server: write our Lease, list the site's, and delete one.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::members::{EXPIRY, Pod};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const SITE_LABEL: &str = "cudavision/site";
/// The annotation with a [`Pod`] as JSON. The number is the format's version.
const POD_NOTE: &str = "cudavision/pod-1";
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Leases {
    agent: ureq::Agent,
    url: String,
    token_file: PathBuf,
    site: String,
}

impl Leases {
    /// Finds the server and the login where Kubernetes puts them for a pod.
    pub fn new(site: &str) -> Result<Self> {
        let variable = |name| {
            std::env::var(name)
                .with_context(|| format!("--cluster needs a pod of Kubernetes, which has {name}"))
        };
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let account =
            PathBuf::from(std::env::var_os("CUDAVISION_SERVICE_ACCOUNT").unwrap_or(ACCOUNT.into()));
        let read = |name| {
            std::fs::read_to_string(account.join(name))
                .with_context(|| format!("cannot read {}", account.join(name).display()))
        };
        let (authorities, namespace) = (read("ca.crt")?, read("namespace")?);
        let certificates = parse_pem(authorities.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let tls = TlsConfig::builder().root_certs(RootCerts::from(certificates)).build();
        let config =
            ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT)).proxy(None);
        let url = format!(
            "https://{host}:{port}/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            namespace.trim()
        );
        Ok(Self {
            agent: config.build().new_agent(),
            url,
            token_file: account.join("token"),
            site: site.into(),
        })
    }

    /// The token is read each time, since Kubernetes replaces it.
    fn login(&self) -> Result<String> {
        Ok(format!("Bearer {}", std::fs::read_to_string(&self.token_file)?.trim()))
    }

    pub fn renew(&self, pod: &Pod) -> Result<()> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": pod.name, "labels": {SITE_LABEL: self.site}, "annotations": {POD_NOTE: json!(pod).to_string()}},
            "spec": {
                "holderIdentity": pod.name,
                "leaseDurationSeconds": EXPIRY.as_secs(),
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        let request = self
            .agent
            .patch(format!("{}/{}?fieldManager=cudavision&force=true", self.url, pod.name));
        let request = request
            .header("Authorization", self.login()?)
            .content_type("application/apply-patch+yaml");
        request.send(lease.to_string())?.body_mut().read_to_vec()?;
        Ok(())
    }

    /// Each pod, and the revision of its Lease.
    pub fn list(&self) -> Result<Vec<(Pod, String)>> {
        let request =
            self.agent.get(&self.url).query("labelSelector", format!("{SITE_LABEL}={}", self.site));
        let body =
            request.header("Authorization", self.login()?).call()?.body_mut().read_to_vec()?;
        let read = |lease: &Value| {
            let about = &lease["metadata"];
            let pod = serde_json::from_str(about["annotations"][POD_NOTE].as_str()?).ok()?;
            Some((pod, about["resourceVersion"].as_str()?.into()))
        };
        let list: Value = serde_json::from_slice(&body)?;
        Ok(list["items"].as_array().into_iter().flatten().filter_map(read).collect())
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.agent
            .delete(format!("{}/{name}", self.url))
            .header("Authorization", self.login()?)
            .call()?;
        Ok(())
    }
}
