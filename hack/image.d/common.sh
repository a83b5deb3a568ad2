# shellcheck shell=bash
# Shared by hack/image.d/pack and hack/release.

# reproducible_tar DIRECTORY MEMBER...: prints an archive that depends on neither times, owners nor the umask.
reproducible_tar() {
  tar --create --format=gnu --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX \
    --directory "$@"
}
