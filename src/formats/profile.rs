//! Gathers what all the values of a column have in common, and concludes its type and how its values are spelled.

use super::dates::{self, Date};
use super::field::{Field, Form};
use super::numbers;
use crate::engine::value::temporal;
use crate::model::file_options::DecimalSeparator::{self, Comma, Point};
use crate::model::file_options::{DateOrder, FileReading};
use crate::model::types::{Digits, LogicalType};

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

const KINDS: Seen = Seen::from_bits_truncate((1 << 9) - 1);
const ORDERS: [(DateOrder, Seen); 3] =
    [(DateOrder::Dmy, Seen::NOT_DMY), (DateOrder::Mdy, Seen::NOT_MDY), (DateOrder::Ymd, Seen::NOT_YMD)];
/// With this many values that are plain text, the spelling of the others no longer matters.
const SURELY_TEXT: u32 = 1000;

#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub seen: Seen,
    texts: u32,
    /// The most digits before the separator.
    whole: usize,
    /// The most digits after it, if it is a point and if it is a comma.
    scales: [usize; 2],
    /// Of the first value that can be read in two ways.
    doubtful_line: Option<u64>,
    first_text_line: Option<u64>,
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

/// What a column's file as a whole shows.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Of its columns that hold only numbers or only dates.
    pub seen: Seen,
    pub delimiter: Option<u8>,
    pub options: &'a FileReading,
}

#[derive(Debug, Clone, Copy)]
pub struct Spelling {
    pub separator: DecimalSeparator,
    pub order: DateOrder,
    pub century_start: u32,
    /// Each value is spelled as we would spell it.
    pub is_regular: bool,
}

pub struct Verdict {
    /// `None` where it holds no value.
    pub logical: Option<LogicalType>,
    pub spelling: Spelling,
    /// Why it can't be read as numbers, and why not as dates.
    pub doubts: [Option<String>; 2],
}

impl Profile {
    /// What it can tell the other columns of its file.
    pub fn testimony(&self) -> Seen {
        if self.seen.intersects(Seen::TEXT | Seen::NESTED) { Seen::empty() } else { self.seen }
    }

    /// The line of the first of a few words among numbers or dates, such as a total or `n/a`.
    pub fn stray_text(&self, rows: u64) -> Option<u64> {
        let is_few = self.texts == 1 || (1..=u64::from(SURELY_TEXT).min(rows / 10)).contains(&self.texts.into());
        self.first_text_line.filter(|_| is_few && self.seen.intersects(Seen::NUMBER | Seen::DATE))
    }

    pub fn is_empty(&self) -> bool {
        !self.seen.intersects(KINDS)
    }

    pub fn verdict(&self, context: Context<'_>) -> Verdict {
        let (separator, order) = (self.separator(context), self.order(context));
        let (seen, line) = (self.seen, self.doubtful_line.unwrap_or_default());
        let mut doubts = [
            separator.is_none().then(|| format!("line {line} has a number whose comma or point may or may not be the decimal one; set `decimal_separator`")),
            order.is_none().then(|| format!("line {line} has a date like 03/04/2026, whose day and month could be either way round; set `date_order`")),
        ];
        if seen.contains(Seen::SHORT_YEAR) && context.options.century_start.is_none() {
            let also = if order.is_none() { " and `date_order`" } else { "" };
            doubts[1] = Some(format!(
                "line {line} has a year of two digits, which could be in any century; set `century_start`{also}"
            ));
        }
        let kinds = seen & KINDS;
        let logical = match kinds {
            _ if kinds.is_empty() => None,
            _ if kinds.contains(Seen::NESTED) => Some(LogicalType::Json { normalized: false }),
            Seen::BOOL => Some(LogicalType::Bool),
            Seen::UUID => Some(LogicalType::Uuid),
            Seen::TIME => Some(LogicalType::Time { fraction: 6 }),
            _ if kinds - Seen::SPECIAL == Seen::NUMBER => Some(self.number_type(separator, context)),
            _ if kinds - Seen::ENDLESS == Seen::DATE => Some(self.date_type(order)),
            _ => Some(LogicalType::TEXT),
        };
        let separator = separator.unwrap_or(Point);
        let is_regular = !seen.intersects(Seen::IRREGULAR | Seen::TIME)
            && (separator == Point || self.scales[0] == 0)
            && (!seen.contains(Seen::WALL_TIME) || !seen.contains(Seen::MIDNIGHT));
        let spelling = Spelling {
            separator,
            order: order.unwrap_or(DateOrder::Dmy),
            century_start: context.options.century_start.unwrap_or(2000),
            is_regular,
        };
        Verdict { logical, spelling, doubts }
    }

    /// `None` where it could be either.
    fn separator(&self, Context { seen: file, delimiter, options }: Context<'_>) -> Option<DecimalSeparator> {
        let (own, commas_delimit) = (self.seen, delimiter == Some(b','));
        let is_open = own.intersects(Seen::POINT_OR_THOUSANDS | Seen::COMMA_OR_THOUSANDS | Seen::DOTTED);
        match (file.contains(Seen::ONLY_WITH_POINT), file.contains(Seen::ONLY_WITH_COMMA)) {
            _ if options.decimal_separator.is_some() => options.decimal_separator,
            _ if own.contains(Seen::ONLY_WITH_POINT) => Some(Point),
            // Between commas, "1,5" is as likely to be a list.
            (has_points, _) if own.contains(Seen::ONLY_WITH_COMMA) && commas_delimit => has_points.then_some(Point),
            _ if own.contains(Seen::ONLY_WITH_COMMA) => Some(Comma),
            (true, false) => Some(Point),
            (false, true) if is_open && delimiter == Some(b';') => Some(Comma),
            (false, true) if is_open && !commas_delimit => {
                (!own.intersects(Seen::POINT_OR_THOUSANDS | Seen::DOTTED)).then_some(Comma)
            }
            _ if own.contains(Seen::COMMA_OR_THOUSANDS) || (is_open && delimiter == Some(b';')) => None,
            _ => Some(Point),
        }
    }

    fn number_type(&self, separator: Option<DecimalSeparator>, context: Context<'_>) -> LogicalType {
        let (scale, misfits) = match separator {
            Some(Point) => (self.scales[0], Seen::ONLY_WITH_COMMA | Seen::DOTTED),
            Some(Comma) => (self.scales[1], Seen::ONLY_WITH_POINT),
            None => return LogicalType::Decimal(None),
        };
        let may_be_codes =
            self.seen.contains(Seen::CODE_LIKE) && scale == 0 && context.options.decimal_separator.is_none();
        match self.whole + scale {
            _ if self.seen.intersects(misfits) || may_be_codes => LogicalType::TEXT,
            _ if self.seen.contains(Seen::SPECIAL) => LogicalType::Decimal(None),
            _ if scale == 0 && !self.seen.contains(Seen::BEYOND_64_BITS) => LogicalType::INT64,
            precision @ ..=38 => {
                LogicalType::Decimal(Some(Digits { precision: precision as i32, scale: scale as i32 }))
            }
            _ => LogicalType::Decimal(None),
        }
    }

    /// `None` where it could be more than one.
    fn order(&self, Context { seen: file, options, .. }: Context<'_>) -> Option<DateOrder> {
        let left = |seen: Seen| {
            ORDERS.into_iter().filter(move |(_, ruled_out)| !seen.contains(*ruled_out)).map(|(order, _)| order)
        };
        let only = |seen: Seen| left(seen).next().filter(|_| left(seen).count() == 1);
        let likeliest = || {
            (!self.seen.contains(Seen::OPEN_ORDER) || left(self.seen).count() == 0)
                .then(|| left(self.seen).next().unwrap_or(DateOrder::Dmy))
        };
        options.date_order.or(only(self.seen)).or(only(self.seen | file)).or_else(likeliest)
    }

    fn date_type(&self, order: Option<DateOrder>) -> LogicalType {
        let is_ruled_out = ORDERS.iter().any(|(own, ruled_out)| Some(*own) == order && self.seen.contains(*ruled_out));
        match (self.seen.contains(Seen::ZONED), self.seen.contains(Seen::UNZONED)) {
            (true, true) => LogicalType::TEXT,
            _ if is_ruled_out => LogicalType::TEXT,
            (true, false) => LogicalType::Instant { fraction: 6 },
            _ if self.seen.contains(Seen::WALL_TIME) => LogicalType::Timestamp { fraction: 6 },
            _ => LogicalType::Date,
        }
    }
}
