//! Which TLS certificates are trusted. `rtspsrc` and `souphttpsrc` both ask a `GTlsDatabase`.

use std::sync::OnceLock;

use gio::prelude::*;
use gio::{TlsCertificate, TlsCertificateFlags, TlsDatabase};
use glib::subclass::prelude::*;
use glib::translate::*;
use parking_lot::Mutex;

enum Trust {
    /// The certificate's SHA-256, in lower-case hex.
    Fingerprint(String),
    Authorities(TlsDatabase),
}

/// Accepts bare hex, or a fingerprint as `openssl x509 -fingerprint` or a browser shows it.
fn parse_fingerprint(text: &str) -> Result<String, String> {
    let digits = text.rsplit('=').next().unwrap_or_default();
    let digits = digits.replace(|it: char| it == ':' || it.is_whitespace(), "").to_lowercase();
    if digits.len() != 64 || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
        return Err(format!(
            "tls-fingerprint is {text:?}, but must be the 64 hex digits of a SHA-256, as from \
             `openssl x509 -fingerprint -sha256`"
        ));
    }
    Ok(digits)
}

fn read_authorities(path: &str) -> Result<TlsDatabase, String> {
    let failure = |reason: &dyn std::fmt::Display| format!("tls-ca-file {path:?}: {reason}");
    // `GTlsFileDatabase` would accept a file with no certificates, and then trust nothing.
    if TlsCertificate::list_new_from_file(path).map_err(|error| failure(&error))?.is_empty() {
        return Err(failure(&"it has no certificate in PEM format"));
    }
    let absolute = std::path::absolute(path).map_err(|error| failure(&error))?;
    Ok(gio::TlsFileDatabase::new(absolute).map_err(|error| failure(&error))?.upcast())
}

fn fingerprint_of(certificate: &TlsCertificate) -> String {
    let der = certificate.certificate().unwrap_or_else(|| glib::ByteArray::from(&[0u8; 0][..]));
    glib::compute_checksum_for_data(glib::ChecksumType::Sha256, &der).unwrap_or_default().into()
}

fn objection(flaws: TlsCertificateFlags) -> &'static str {
    [
        (TlsCertificateFlags::UNKNOWN_CA, "is from no authority that is trusted"),
        (TlsCertificateFlags::BAD_IDENTITY, "is for another name"),
        (TlsCertificateFlags::EXPIRED, "has expired"),
        (TlsCertificateFlags::NOT_ACTIVATED, "is not valid yet"),
    ]
    .into_iter()
    .find_map(|(flaw, text)| flaws.contains(flaw).then_some(text))
    .unwrap_or("is not valid")
}

glib::wrapper! {
    pub struct Verifier(ObjectSubclass<Imp>) @extends TlsDatabase;
}

#[allow(unsafe_code, reason = "the bindings do not say that a database is thread-safe")]
// SAFETY: GIO verifies on worker threads, and asks every `GTlsDatabase` to allow that.
unsafe impl Send for Verifier {}
#[allow(unsafe_code, reason = "as above")]
// SAFETY: as above.
unsafe impl Sync for Verifier {}

impl Verifier {
    /// With neither a fingerprint nor a CA file, the system's authorities are trusted.
    pub fn new(fingerprint: Option<&str>, ca_file: Option<&str>) -> Result<Self, String> {
        let backend = gio::TlsBackend::default();
        if !backend.supports_tls() {
            return Err("TLS needs glib-networking, which is not installed".into());
        }
        let trust = match (fingerprint, ca_file) {
            (Some(fingerprint), _) => Trust::Fingerprint(parse_fingerprint(fingerprint)?),
            (None, Some(path)) => Trust::Authorities(read_authorities(path)?),
            (None, None) => Trust::Authorities(backend.default_database()),
        };
        // The type implements `GInitable` if its parent does, and `base_type` picks that at run
        // time.
        let verifier: Self = if Self::static_type().is_a(gio::Initable::static_type()) {
            let made = gio::Initable::with_type(Self::static_type(), gio::Cancellable::NONE);
            made.map_err(|error| error.to_string())?.downcast().expect("it has this type")
        } else {
            glib::Object::new()
        };
        verifier.imp().trust.get_or_init(|| trust);
        Ok(verifier)
    }

    /// Why the last certificate was refused. The sources only say that they could not connect.
    pub fn refusal(&self) -> Option<String> {
        self.imp().verdict.lock().clone()?.err()
    }

    pub fn was_asked(&self) -> bool {
        self.imp().verdict.lock().is_some()
    }

    pub fn forget(&self) {
        *self.imp().verdict.lock() = None;
    }
}

#[derive(Default)]
pub struct Imp {
    trust: OnceLock<Trust>,
    verdict: Mutex<Option<Result<(), String>>>,
}

impl Imp {
    fn verify(
        &self,
        chain: &TlsCertificate,
        server: Option<&gio::SocketConnectable>,
    ) -> TlsCertificateFlags {
        let fingerprint = fingerprint_of(chain);
        let (flaws, objection) = match self.trust.get().expect("`new` set it") {
            Trust::Fingerprint(wanted) if *wanted == fingerprint => {
                (TlsCertificateFlags::empty(), "")
            }
            Trust::Fingerprint(_) => {
                (TlsCertificateFlags::UNKNOWN_CA, "is not the one that tls-fingerprint names")
            }
            Trust::Authorities(authorities) => {
                let flaws = authorities.verify_chain(
                    chain,
                    gio::TLS_DATABASE_PURPOSE_AUTHENTICATE_SERVER,
                    server,
                    gio::TlsInteraction::NONE,
                    gio::TlsDatabaseVerifyFlags::NONE,
                    gio::Cancellable::NONE,
                );
                let flaws = flaws.unwrap_or(TlsCertificateFlags::GENERIC_ERROR);
                (flaws, objection(flaws))
            }
        };
        let refusal = (!flaws.is_empty()).then(|| {
            format!(
                "its TLS certificate {objection}. If that is the camera's own, set \
                 tls-fingerprint={fingerprint}, or name its authority in tls-ca-file"
            )
        });
        *self.verdict.lock() = Some(refusal.map_or(Ok(()), Err));
        flaws
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionVerifier";
    type Type = Verifier;
    type ParentType = Base;
}

impl ObjectImpl for Imp {}

/// Up to glib-networking 2.80, the OpenSSL backend assumes that any database is one of its own, and
/// reads its private fields. So with that backend ours derives from its class. Deriving from
/// GnuTLS's class would bypass `verify_chain`.
fn base_type() -> glib::Type {
    let own = gio::TlsBackend::default().default_database().type_();
    if own.name() == "GTlsDatabaseOpenssl" { own } else { TlsDatabase::static_type() }
}

#[repr(C)]
pub struct BaseClass {
    database: gio::ffi::GTlsDatabaseClass,
    /// Room for the methods that a backend's class adds.
    _backend: [glib::ffi::gpointer; 8],
}

glib::wrapper! {
    /// The parent class. The bindings' own `TlsDatabase` cannot be subclassed.
    pub struct Base(Object<gio::ffi::GTlsDatabase, BaseClass>);

    match fn {
        type_ => || base_type().into_glib(),
    }
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: sets up the parent's part of the class, and one method, which has the right type.
unsafe impl IsSubclassable<Imp> for Base {
    fn class_init(class: &mut glib::Class<Self>) {
        unsafe extern "C" fn verify_chain(
            this: *mut gio::ffi::GTlsDatabase,
            chain: *mut gio::ffi::GTlsCertificate,
            _purpose: *const std::ffi::c_char,
            server: *mut gio::ffi::GSocketConnectable,
            _: *mut gio::ffi::GTlsInteraction,
            _: gio::ffi::GTlsDatabaseVerifyFlags,
            _: *mut gio::ffi::GCancellable,
            _: *mut *mut glib::ffi::GError,
        ) -> gio::ffi::GTlsCertificateFlags {
            // SAFETY: GIO passes an instance of this class, a certificate, and a server or null.
            let (this, chain, server) = unsafe {
                let server: Option<gio::SocketConnectable> = from_glib_none(server);
                (&*this.cast::<<Imp as ObjectSubclass>::Instance>(), from_glib_none(chain), server)
            };
            this.imp().verify(&chain, server.as_ref()).into_glib()
        }

        Self::parent_class_init::<Imp>(class);
        class.as_mut().database.verify_chain = Some(verify_chain);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_taken_as_tools_print_it() {
        let (bare, pairs) = ("0af1".repeat(16), ["0A", "F1"].repeat(16));
        for text in [
            bare.clone(),
            format!("sha256 Fingerprint={}\n", pairs.join(":")),
            format!("SHA256 Fingerprint={}\r\n", pairs.join(":")),
            pairs.join(" "),
        ] {
            assert_eq!(parse_fingerprint(&text).as_ref(), Ok(&bare));
        }
        for text in ["", &pairs[..20].join(":"), &"0g".repeat(32), &"é".repeat(32)] {
            assert!(parse_fingerprint(text).is_err_and(|error| error.contains("SHA-256")));
        }
    }
}
