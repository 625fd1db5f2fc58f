//! The Rust values that can be asked about.

use std::borrow::Cow;

use pgpsi_core::Result;
use pgpsi_core::key::{CanonicalKey, Survey};

/// A key: a [`KeyPart`], or for a composite key a pair, triple, array or `Vec` of them.
///
/// ```
/// fn is_key<K: pgpsi::Key>(_: K) {}
///
/// is_key("ann@example.org");
/// is_key(Some(42));
/// is_key(("Ann", "1990-05-17"));
/// is_key(vec![Some("Ann"), None]);
/// ```
///
/// Keys that the index's rule cannot read match nothing. A few are a warning, and most an error:
///
/// ```
/// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
/// # let mut members = client.index("members")?;
/// assert_eq!(members.count(&["ann@example.org", "n/a", ""])?, 1);
/// assert_eq!(members.warnings().len(), 1);
///
/// let digest = "b4c9a289323b21a01c3e940f150eb9b8c542587f1abfd8f0e1cc1ffc5e475514";
/// let error = members.count(&[digest]).unwrap_err();
/// assert!(error.hint().is_some_and(|hint| hint.contains("hash = 'sha256'")));
/// # Ok::<(), pgpsi::Error>(())
/// ```
///
/// It is not for other crates to implement; implement [`KeyPart`] instead.
pub trait Key {
    /// `None` if the key matches nothing.
    #[doc(hidden)]
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>>;
}

/// The value of one key column: text, an integer, or an `Option` of either.
///
/// Text is read as the column's type, so `"2025-04-03"` can be a `date`.
/// `None` is NULL, which matches nothing.
///
/// ```
/// use std::borrow::Cow;
///
/// struct Lead {
///     name: &'static str,
///     email: Option<&'static str>,
/// }
///
/// impl pgpsi::KeyPart for Lead {
///     fn text(&self) -> Option<Cow<'_, str>> {
///         self.email.map(Cow::from)
///     }
/// }
///
/// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
/// # let mut members = client.index("members")?;
/// let leads = [Lead { name: "Cy", email: None }, Lead { name: "Bo", email: Some("bo@example.org") }];
/// assert_eq!(members.intersect(&leads)?[0].name, "Bo");
/// # Ok::<(), pgpsi::Error>(())
/// ```
pub trait KeyPart {
    /// The value as SQL text, or `None` for NULL.
    fn text(&self) -> Option<Cow<'_, str>>;
}

impl KeyPart for str {
    fn text(&self) -> Option<Cow<'_, str>> {
        Some(self.into())
    }
}

impl KeyPart for String {
    fn text(&self) -> Option<Cow<'_, str>> {
        Some(self.into())
    }
}

impl KeyPart for Cow<'_, str> {
    fn text(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(self))
    }
}

impl<T: KeyPart + ?Sized> KeyPart for &T {
    fn text(&self) -> Option<Cow<'_, str>> {
        T::text(self)
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    fn text(&self) -> Option<Cow<'_, str>> {
        self.as_ref()?.text()
    }
}

macro_rules! integer_parts {
    ($($integer:ty),*) => {$(
        impl KeyPart for $integer {
            fn text(&self) -> Option<Cow<'_, str>> {
                Some(self.to_string().into())
            }
        }
    )*};
}
// Not `u8`, or a string of bytes would pass for a composite key.
integer_parts!(i16, i32, i64, i128, u16, u32, u64, u128, usize);

fn read_parts<'s>(
    parts: &[Option<Cow<str>>],
    survey: &'s mut Survey,
) -> Result<Option<&'s CanonicalKey>> {
    survey.read_text(&parts.iter().map(Option::as_deref).collect::<Vec<_>>())
}

impl<T: KeyPart> Key for T {
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>> {
        survey.read_text(&[self.text().as_deref()])
    }
}

impl<A: KeyPart, B: KeyPart> Key for (A, B) {
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>> {
        read_parts(&[self.0.text(), self.1.text()], survey)
    }
}

impl<A: KeyPart, B: KeyPart, C: KeyPart> Key for (A, B, C) {
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>> {
        read_parts(&[self.0.text(), self.1.text(), self.2.text()], survey)
    }
}

impl<T: KeyPart, const N: usize> Key for [T; N] {
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>> {
        read_parts(&self.each_ref().map(T::text), survey)
    }
}

impl<T: KeyPart> Key for Vec<T> {
    fn read<'s>(&self, survey: &'s mut Survey) -> Result<Option<&'s CanonicalKey>> {
        read_parts(&self.iter().map(T::text).collect::<Vec<_>>(), survey)
    }
}
