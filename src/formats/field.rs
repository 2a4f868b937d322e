//! The values of a text file or a workbook, before they have types.

use crate::engine::Result;

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub text: &'a str,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Missing,
    /// As a person or a program typed it.
    Bare,
    /// In quotes that it needs.
    Quoted,
    /// In quotes, with quotes of its own that are still doubled.
    Escaped,
    /// In quotes that it could do without.
    Needless,
    /// Text, by the format's own word.
    String,
    /// A number, boolean or date, by the format's own word, and in our spelling.
    Exact,
    /// The JSON of an array or an object.
    Nested,
}

impl Field<'_> {
    pub const MISSING: Self = Self { text: "", form: Form::Missing };
}

/// Gets each row with its line, and returns whether to go on.
pub trait EachRow: FnMut(u64, &[Field<'_>]) -> Result<bool> {}

impl<F: FnMut(u64, &[Field<'_>]) -> Result<bool>> EachRow for F {}

/// What a CSV file has in the place of a row of NULLs, which would pass for an empty line.
pub const NULL_ROW: &str = "\\N";

/// How a file's rows are to be taken.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// The first line below the header.
    pub first_line: u64,
    /// Where each row must have as many fields.
    pub width: Option<usize>,
    /// Its writer put quotes around names that need none, so they say nothing about a value either.
    pub quotes_idly: bool,
    pub keeps_empty_rows: bool,
    pub null_text: Vec<String>,
}

pub enum RowKind {
    Data,
    Nulls,
    /// It is above the data.
    Heading,
    Empty,
    Ragged,
}

impl Rules {
    #[inline]
    pub fn judge(&self, line: u64, fields: &[Field<'_>]) -> RowKind {
        let is_void = |field: &Field<'_>| match field.form {
            Form::Missing => true,
            Form::Bare | Form::String => field.text.trim_ascii_start().is_empty(),
            Form::Needless => self.quotes_idly && field.text.is_empty(),
            _ => false,
        };
        match fields {
            _ if line < self.first_line => RowKind::Heading,
            _ if self.width.is_none() && self.keeps_empty_rows => RowKind::Data,
            _ if fields.iter().all(is_void) => {
                if self.keeps_empty_rows {
                    RowKind::Nulls
                } else {
                    RowKind::Empty
                }
            }
            _ if self.width.is_some_and(|width| width != fields.len()) => RowKind::Ragged,
            [Field { text: NULL_ROW, form: Form::Bare }, rest @ ..]
                if !self.keeps_empty_rows && rest.iter().all(is_void) =>
            {
                RowKind::Nulls
            }
            _ => RowKind::Data,
        }
    }

    #[inline(always)]
    pub fn is_null(&self, field: &Field<'_>) -> bool {
        field.form == Form::Missing || (!self.null_text.is_empty() && self.spells_null(field))
    }

    fn spells_null(&self, field: &Field<'_>) -> bool {
        (field.form != Form::Needless || self.quotes_idly)
            && self.null_text.iter().any(|text| text == field.text.trim_ascii())
    }

    pub fn ragged(&self, line: u64, fields: usize) -> String {
        let width = self.width.unwrap_or_default();
        let hint =
            if fields > width { "a value that holds the `delimiter` needs quotes" } else { "the row may be cut off" };
        format!("line {line} has {fields} fields where the header has {width}; {hint}")
    }
}
