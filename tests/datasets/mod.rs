mod dumps;
mod tables;
