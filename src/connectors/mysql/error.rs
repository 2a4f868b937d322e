use crate::connectors::sql::{RAISED, without_value};
use crate::engine::{Error, ErrorKind};

pub const NAME_REFUSED: &str = "the name is taken or too long";
pub const KEY_REPEATS: &str = "a key repeats";

/// Turns the server's error or warning into ours, without the row values that many of them quote.
pub fn refusal(code: u16, message: &str) -> Error {
    let kind = match code {
        1045 | 1130 | 1698 | 1820 | 1862 | 3118 | 4151 => ErrorKind::SignIn,
        3159 => ErrorKind::Tls,
        1049 => ErrorKind::Database,
        1044 | 1142 | 1143 | 1227 | 1290 | 1345 | 1370 | 1792 | 1836 => ErrorKind::Privilege,
        1054 | 1146 | 1305 => ErrorKind::Undefined,
        1040 | 1203 | 1205 | 1213 | 1226 => ErrorKind::Contention,
        1053 | 1153 | 1317 | 1927 | 3169 | 4031 => ErrorKind::Network,
        1048 | 1062 | 1263..=1265 | 1292 | 1300 | 1366 | 1367 | 1406 | 1416 | 1526 | 1586 | 1642..=1644 => {
            ErrorKind::Row
        }
        1690 | 3140 | 3819 | 3988 | 4025 => ErrorKind::Row,
        _ => ErrorKind::Refused,
    };
    // These name only tables, columns and SQL. Any other may quote a value.
    let is_about_names = !matches!(kind, ErrorKind::Refused | ErrorKind::Row)
        || matches!(code, 1005 | 1050 | 1060 | 1064 | 1067 | 1071 | 1103 | 1166 | 1170 | 1356 | 1364 | 1412)
        || matches!(code, 1822 | 1825 | 1830 | 3780 | 3819 | 4025);
    let text = match (code, column_in(message)) {
        (1062 | 1586, _) => format!(
            "{KEY_REPEATS}{}",
            message.rsplit_once(" for key").map_or(String::new(), |(_, key)| format!(" in{key}"))
        ),
        (1059 | 1823 | 1826, _) => NAME_REFUSED.to_owned(),
        (1005, _) if message.contains("errno: 121") => NAME_REFUSED.to_owned(),
        (1642..=1644, _) => RAISED.to_owned(),
        _ if is_about_names => message.to_owned(),
        (_, Some((column, problem))) => format!("column \"{column}\": {}", without_value(problem, '\'')),
        (_, None) => without_value(message, '\''),
    };
    Error::new(kind, text)
}

/// From `… for column 'c' at row 1`. MariaDB may write the column as `` `db`.`t`.`c` ``.
fn column_in(message: &str) -> Option<(&str, &str)> {
    if let Some(rest) = message.strip_prefix("Column '") {
        return rest.split_once("' ");
    }
    let (problem, rest) = message.rsplit_once(" column ")?;
    let column = rest.rsplit_once(" at row ")?.0.rsplit("`.`").next()?.trim_matches(['\'', '`']);
    Some((column, problem.trim_end_matches(" for")))
}
