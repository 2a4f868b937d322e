FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release && cp target/release/acequia /usr/local/bin/

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 acequia && install -d -o acequia /data
COPY --from=build /usr/local/bin/acequia /usr/local/bin/
USER acequia
ENV ACEQUIA_LISTEN=0.0.0.0:8080 ACEQUIA_DATA_DIR=/data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["acequia"]
CMD ["serve"]
