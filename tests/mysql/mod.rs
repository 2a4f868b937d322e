//! What is particular to MySQL and MariaDB.

mod leaving;
mod loading;
