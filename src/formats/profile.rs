//! Gathers what all the values of a column have in common.

use super::dates::{self, Date};
use super::field::{Field, Form};
use super::numbers;
use crate::engine::value::temporal;
use crate::model::file_options::DateOrder;
use crate::model::file_options::DecimalSeparator::{Comma, Point};

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Seen: u32 {
        const TEXT = 1;
        const NESTED = 1 << 1;
        const BOOL = 1 << 2;
        const UUID = 1 << 3;
        const TIME = 1 << 4;
        const DATE = 1 << 5;
        const NUMBER = 1 << 6;
        /// `infinity`, which is a date among dates.
        const ENDLESS = 1 << 7;
        /// `NaN` and the like, which are numbers among numbers.
        const SPECIAL = 1 << 8;

        const BEYOND_64_BITS = 1 << 9;
        const ONLY_WITH_POINT = 1 << 10;
        const ONLY_WITH_COMMA = 1 << 11;
        /// Such as `1.234`.
        const POINT_OR_THOUSANDS = 1 << 12;
        const COMMA_OR_THOUSANDS = 1 << 13;
        /// Such as `192.168.100.200`, which is a number only where the comma is known to be the separator.
        const DOTTED = 1 << 14;
        /// Such as `123 456` and `12E3`, which are numbers only among fractions.
        const CODE_LIKE = 1 << 15;

        const WALL_TIME = 1 << 16;
        const ZONED = 1 << 17;
        const UNZONED = 1 << 18;
        const NOT_DMY = 1 << 19;
        const NOT_MDY = 1 << 20;
        const NOT_YMD = 1 << 21;
        /// A date means different days in different orders.
        const OPEN_ORDER = 1 << 22;
        /// A date without a time.
        const MIDNIGHT = 1 << 23;
        const SHORT_YEAR = 1 << 24;

        /// A value is not spelled as we would spell it.
        const IRREGULAR = 1 << 25;
        const QUOTED_EMPTY = 1 << 26;
        const UNQUOTED = 1 << 27;
    }
}

pub const KINDS: Seen = Seen::from_bits_truncate((1 << 9) - 1);
pub const ORDERS: [(DateOrder, Seen); 3] =
    [(DateOrder::Dmy, Seen::NOT_DMY), (DateOrder::Mdy, Seen::NOT_MDY), (DateOrder::Ymd, Seen::NOT_YMD)];
/// With this many values that are plain text, the spelling of the others no longer matters.
pub const SURELY_TEXT: u32 = 1000;

#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub seen: Seen,
    pub texts: u32,
    /// The most digits before the separator.
    pub whole: usize,
    /// The most digits after it, if it is a point and if it is a comma.
    pub scales: [usize; 2],
    /// Of the first value that can be read in two ways.
    pub doubtful_line: Option<u64>,
    pub first_text_line: Option<u64>,
}

/// Whether the text would be read as something else.
pub fn looks_typed(text: &str) -> bool {
    Profile::default().look(text.trim(), Form::Bare).intersects(KINDS.difference(Seen::TEXT))
}

/// How many it starts with.
#[inline(always)]
fn digits(bytes: &[u8]) -> usize {
    bytes.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(bytes.len())
}

#[inline(always)]
fn is_uuid(bytes: &[u8; 36]) -> bool {
    // Without a branch, so that it compares many bytes at once.
    let is_hex = |byte: u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(b'a') < 6);
    let hex = bytes.iter().fold(0_u8, |count, &byte| count.wrapping_add(u8::from(is_hex(byte))));
    hex == 32 && [bytes[8], bytes[13], bytes[18], bytes[23]] == [b'-'; 4]
}

impl Profile {
    /// With `quotes_idly`, quotes do not make a value text.
    #[inline(always)]
    pub fn add(&mut self, line: u64, field: &Field<'_>, quotes_idly: bool) {
        let seen = match field.form {
            Form::Nested => Seen::NESTED,
            Form::Escaped => Seen::TEXT,
            Form::Needless if field.text.is_empty() => {
                Seen::QUOTED_EMPTY | if quotes_idly { Seen::IRREGULAR } else { Seen::TEXT }
            }
            Form::Bare if self.texts > SURELY_TEXT => Seen::UNQUOTED,
            _ if self.texts > SURELY_TEXT => return,
            Form::Bare => self.look(field.text, field.form) | Seen::UNQUOTED,
            Form::Needless if !quotes_idly => self.look(field.text, field.form) | Seen::TEXT,
            form => self.look(field.text, form),
        };
        let doubts = Seen::POINT_OR_THOUSANDS
            | Seen::COMMA_OR_THOUSANDS
            | Seen::ONLY_WITH_COMMA
            | Seen::DOTTED
            | Seen::OPEN_ORDER
            | Seen::SHORT_YEAR;
        if seen.intersects(doubts) {
            self.doubtful_line.get_or_insert(line);
        }
        if seen.contains(Seen::TEXT) {
            self.first_text_line.get_or_insert(line);
        }
        self.seen |= seen;
    }

    /// `lines` is the number of those before the other's first.
    pub fn join(&mut self, other: &Self, lines: u64) {
        (self.seen, self.whole) = (self.seen | other.seen, self.whole.max(other.whole));
        self.scales = [0, 1].map(|place| self.scales[place].max(other.scales[place]));
        self.doubtful_line = self.doubtful_line.or(other.doubtful_line.map(|line| line + lines));
        self.first_text_line = self.first_text_line.or(other.first_text_line.map(|line| line + lines));
        self.texts += other.texts;
    }

    #[inline(always)]
    fn look(&mut self, text: &str, form: Form) -> Seen {
        let seen = self.look_at_regular(text, form).unwrap_or_else(|| self.look_closely(text.trim(), form));
        // JSON has a way of its own to write these, and none for a date.
        if form == Form::String && seen.intersects(Seen::NUMBER | Seen::BOOL) { seen | Seen::TEXT } else { seen }
    }

    /// The spellings that we write ourselves.
    #[inline(always)]
    fn look_at_regular(&mut self, text: &str, form: Form) -> Option<Seen> {
        let bytes = text.as_bytes();
        if bytes.try_into().is_ok_and(is_uuid) {
            return Some(Seen::UUID);
        }
        let unsigned = bytes.strip_prefix(b"-").unwrap_or(bytes);
        let whole = digits(unsigned);
        let is_padded = whole > 1 && unsigned[0] == b'0';
        match &unsigned[whole..] {
            [] if (1..19).contains(&whole) && !is_padded && text != "-0" => {
                self.whole = self.whole.max(whole);
                Some(Seen::NUMBER)
            }
            [b'.', fraction @ ..]
                if whole > 0 && !is_padded && !fraction.is_empty() && digits(fraction) == fraction.len() =>
            {
                let may_be_grouped = fraction.len() == 3 && whole <= 3 && unsigned[0] != b'0' && form != Form::Exact;
                self.whole = self.whole.max(if may_be_grouped { whole + 3 } else { whole });
                self.scales[0] = self.scales[0].max(fraction.len());
                Some(Seen::NUMBER | if may_be_grouped { Seen::POINT_OR_THOUSANDS } else { Seen::ONLY_WITH_POINT })
            }
            [b'-', ..] if whole == 4 && bytes.len() < 27 => match (temporal::parse_moment(text)?.zoned, bytes) {
                (false, _) if bytes.len() == 10 => Some(Seen::DATE | Seen::UNZONED | Seen::MIDNIGHT),
                (false, [.., last])
                    if bytes[10] == b' '
                        && (bytes.len() == 19 || (bytes.len() > 20 && (b'1'..=b'9').contains(last))) =>
                {
                    Some(Seen::DATE | Seen::UNZONED | Seen::WALL_TIME)
                }
                _ => None,
            },
            _ => matches!(bytes, b"true" | b"false").then_some(Seen::BOOL),
        }
    }

    #[inline(never)]
    fn look_closely(&mut self, text: &str, form: Form) -> Seen {
        let seen = match text {
            "" => Some(if form == Form::String { Seen::TEXT } else { Seen::empty() }),
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Some(Seen::BOOL),
            _ if temporal::is_infinite(text) => Some(Seen::ENDLESS),
            _ if numbers::special(text).is_some() => Some(Seen::SPECIAL),
            _ => self.look_at_regular(text, form).or_else(|| self.number(text, form)).or_else(|| date(text)),
        };
        let time = || {
            dates::clock(text)
                .filter(|clock| clock.len() > 5 || text.ends_with(['M', 'm']))
                .and_then(|clock| temporal::parse_time(&clock))
        };
        match seen {
            Some(seen) => seen | Seen::IRREGULAR,
            None if time().is_some() => Seen::TIME,
            None => {
                self.texts += 1;
                Seen::TEXT
            }
        }
    }

    fn number(&mut self, text: &str, form: Form) -> Option<Seen> {
        let (mut seen, mut plain, mut grouped) = (Seen::NUMBER, String::new(), [None, None]);
        for (place, separator) in [Point, Comma].into_iter().enumerate().take(if form == Form::Exact { 1 } else { 2 }) {
            let Some(spelled) = numbers::normalize(text, separator, &mut plain) else { continue };
            let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
            (self.whole, self.scales[place]) = (
                self.whole.max(digits(whole.trim_start_matches('-').as_bytes())),
                self.scales[place].max(fraction.len()),
            );
            let is_spaced = spelled.grouping.is_some_and(|mark| !matches!(mark, '.' | ',')) && fraction.is_empty();
            seen.set(Seen::CODE_LIKE, form != Form::Exact && (spelled.is_code_like || is_spaced || text == "-0"));
            seen |= if whole.parse::<i64>().is_ok() { Seen::empty() } else { Seen::BEYOND_64_BITS };
            grouped[place] = Some((spelled.grouping, fraction.is_empty()));
        }
        Some(
            seen | match grouped {
                [None, None] => return None,
                [Some(_), None] if text.contains(['.', ',']) => Seen::ONLY_WITH_POINT,
                [None, Some((Some('.'), true))] => Seen::DOTTED,
                [None, Some(_)] => Seen::ONLY_WITH_COMMA,
                [Some((Some(','), _)), Some(_)] => Seen::COMMA_OR_THOUSANDS,
                [Some(_), _] => Seen::empty(),
            },
        )
    }
}

fn date(text: &str) -> Option<Seen> {
    let of_time = |zoned, has_time| {
        (if zoned { Seen::ZONED } else { Seen::UNZONED })
            | if has_time { Seen::DATE | Seen::WALL_TIME } else { Seen::DATE }
    };
    if let Some(moment) = temporal::parse_moment(text) {
        return Some(of_time(moment.zoned, text.contains(':')));
    }
    let date = Date::parse(text)?;
    let mut seen = of_time(date.time()?.zoned, !date.clock.is_empty());
    let days = ORDERS.map(|(order, ruled_out)| {
        let days =
            date.days(order, 2000).filter(|_| order != DateOrder::Ymd || date.has_short_year || date.order.is_some());
        seen.set(ruled_out, days.is_none());
        days
    });
    let first = days.iter().flatten().next()?;
    let is_open = days.iter().flatten().any(|other| other != first);
    seen.set(Seen::OPEN_ORDER, is_open && !date.is_dotted);
    seen.set(Seen::SHORT_YEAR, date.has_short_year);
    Some(seen)
}
