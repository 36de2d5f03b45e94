FROM rust:1.95-bookworm AS compile
WORKDIR /src
COPY . .
# With a target named, the flag does not reach build scripts and macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --package hookherd --target "$target" \
 && mkdir /out \
 && cp "target/$target/release/hookherd" /etc/ssl/certs/ca-certificates.crt /out/

# To use a binary that is already built, replace this stage with a folder: --build-context files=DIR
FROM scratch AS files
COPY --from=compile /out/ /

FROM scratch
COPY --from=files /ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=files /hookherd /hookherd
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/hookherd"]
CMD ["run"]
