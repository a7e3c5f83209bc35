# shellcheck shell=bash
# Finds or installs the servers and tools that the scripts need.
#
# Packages are unpacked into a cache folder, never installed system-wide: that takes no root, and
# starts no service. POSTGRES_VERSION, MYSQL_VERSION and RABBITMQ_VERSION pick a conda-forge build;
# the value "debian" picks Debian's.

# PostgreSQL refuses to run as root, so root's cache must be readable by others.
if [[ $EUID == 0 ]]; then
  cache=/var/cache/outbox-relay
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/outbox-relay
fi

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# unpack_conda FOLDER SPEC
unpack_conda() {
  have micromamba || die "$2 comes from conda-forge; install micromamba"
  say "Installing $2 from conda-forge into $1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2
}

# unpack_pypi FOLDER REQUIREMENT...
unpack_pypi() {
  say "Installing ${*:2} from PyPI into $1"
  python3 -m venv --without-pip "$1"
  python3 -m pip --python "$1/bin/python" install --quiet --no-compile "${@:2}" >&2
}

apt_folders=(-o "Dir::State::lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt" -o Debug::NoLocking=1)

update_apt() {
  have apt-get || die "cannot install Debian's packages without apt-get; put the program on PATH, or give a server's URL"
  mkdir -p "$cache/apt/lists/partial"
  apt-get -qq "${apt_folders[@]}" update >&2
}

# unpack_debian FOLDER PACKAGE...: the packages, and what they need that the system lacks.
unpack_debian() {
  local folder=$1 archive
  shift
  say "Installing $* from Debian's packages into $folder"
  update_apt
  mkdir -p "$folder/archives/partial"
  apt-get -qq "${apt_folders[@]}" -o "Dir::Cache::archives=$folder/archives" \
    install --yes --download-only --reinstall --no-install-recommends "$@" >&2
  for archive in "$folder"/archives/*.deb; do dpkg -x "$archive" "$folder"; done
  rm -r "$folder/archives"
}

# unpack_debian_postgres FOLDER: the release's own PostgreSQL, with pg_partman.
unpack_debian_postgres() {
  local server
  update_apt
  server=$(apt-cache "${apt_folders[@]}" depends postgresql | grep -om1 'postgresql-[0-9][0-9]*')
  unpack_debian "$1" "$server" "${server/-/-client-}" "$server-partman"
}

# unpack_debian_buildah FOLDER: it runs itself with no variables, so it must know where its libraries are.
unpack_debian_buildah() {
  local libraries
  libraries=$(uname -m)-linux-gnu
  unpack_debian "$1" buildah patchelf
  "$1/usr/bin/patchelf" --force-rpath --set-rpath "$1/usr/lib/$libraries:$1/lib/$libraries" "$1/usr/bin/buildah"
}

# provide NAME UNPACKER ARGUMENT...: unpacks once, sets $prefix, and puts its programs on PATH.
provide() {
  prefix=$cache/$1
  mkdir -p "$cache"
  # What is there already does not wait for the lock, which another install may hold for minutes.
  [[ -e $prefix/.complete ]] || {
    flock 9
    if [[ ! -e $prefix/.complete ]]; then
      rm -rf "$prefix"
      "$2" "$prefix" "${@:3}"
      touch "$prefix/.complete"
    fi
  } 9>"$cache/.lock"
  PATH=$prefix/bin:$prefix/usr/bin:$prefix/usr/sbin:$PATH
  local libraries
  libraries=$(uname -m)-linux-gnu
  if [[ $2 == unpack_debian* ]]; then
    export LD_LIBRARY_PATH=$prefix/usr/lib/$libraries:$prefix/lib/$libraries
  fi
}

# Prints the version that the user asked for, else the default if conda-forge is at hand.
version_of() {
  if [[ -n $1 ]]; then echo "$1"; elif have micromamba; then echo "$2"; else echo debian; fi
}

need() {
  local version folders
  case $1 in
    postgres)
      version=$(version_of "${POSTGRES_VERSION:-}" 17)
      if [[ $version == debian ]]; then
        provide postgres-debian-partman unpack_debian_postgres
        folders=("$prefix"/usr/lib/postgresql/*/bin)
        PATH=${folders[0]}:/usr${folders[0]#"$prefix"/usr}:$PATH
      else
        provide "postgres-$version" unpack_conda "postgresql=$version"
      fi
      ;;
    mysql)
      version=${MYSQL_VERSION:-8.4}
      if [[ $version == 5.* ]]; then
        provide "mysql-$version" unpack_conda "mysql=$version"
      else
        provide "mysql-$version" unpack_conda "mysql-server=$version"
      fi
      ;;
    mysql-client) provide mysql-client unpack_conda mysql-client=8.4 ;;
    mariadb) provide mariadb-debian unpack_debian mariadb-server-core mariadb-client-core mariadb-client ;;
    rabbitmq)
      version=$(version_of "${RABBITMQ_VERSION:-}" 4.2)
      if [[ $version == debian ]]; then
        provide rabbitmq-debian unpack_debian rabbitmq-server
        folders=("$prefix"/usr/lib/rabbitmq/lib/*/sbin "$prefix"/usr/lib/erlang/erts-*/bin)
        PATH=${folders[0]}:$PATH
        if [[ -d ${folders[1]} ]]; then
          PATH=${folders[1]}:$PATH
          # Debian's launcher knows only the system's folder, whatever ERL_ROOTDIR says.
          if grep -q 'ROOTDIR=/usr/lib/erlang' "${folders[1]}/erl"; then
            sed -i "s|ROOTDIR=/usr/lib/erlang|ROOTDIR=$prefix/usr/lib/erlang|" "${folders[1]}/erl"
          fi
        fi
      else
        provide "rabbitmq-$version" unpack_conda "rabbitmq-server=$version"
        PATH=$prefix/lib/rabbitmq/sbin:$PATH
      fi
      ;;
    galera) provide galera-debian unpack_debian galera-4 ;;
    nss-wrapper) provide nss-wrapper-debian unpack_debian libnss-wrapper ;;
    pgbouncer) provide pgbouncer-debian unpack_debian pgbouncer ;;
    promtool) have promtool || provide prometheus-debian unpack_debian prometheus ;;
    shellcheck) have shellcheck || provide shellcheck-debian unpack_debian shellcheck ;;
    cargo-deny) have cargo-deny || provide cargo-deny-0.19 unpack_conda cargo-deny=0.19 ;;
    docker-compose) provide docker-compose unpack_conda docker-compose ;;
    helm) provide "helm-${HELM_VERSION:-4}" unpack_conda "kubernetes-helm=${HELM_VERSION:-4}" ;;
    kubernetes) provide "kubernetes-${KUBERNETES_VERSION:-1.34}" unpack_conda "kubernetes-server=${KUBERNETES_VERSION:-1.34}" ;;
    etcd) provide etcd unpack_conda etcd ;;
    actionlint) have actionlint || provide actionlint-1.7 unpack_conda actionlint=1.7 ;;
    cargo-zigbuild) provide cargo-zigbuild-0.24 unpack_pypi cargo-zigbuild==0.24.0 ziglang==0.15.2 ;;
    buildah) have buildah || provide buildah-debian unpack_debian_buildah ;;
    glibc-2.28) provide glibc-2.28 unpack_conda sysroot_linux-64=2.28 ;;
    debootstrap)
      have debootstrap && return
      provide debootstrap-debian unpack_debian debootstrap
      export DEBOOTSTRAP_DIR=$prefix/usr/share/debootstrap
      ;;
    systemd-nspawn)
      have systemd-nspawn && return
      provide nspawn-debian unpack_debian systemd-container systemd
      LD_LIBRARY_PATH+=:${LD_LIBRARY_PATH%%:*}/systemd
      ;;
    lintian)
      have lintian && return
      provide lintian-debian unpack_debian lintian
      folders=("$prefix"/usr/share/perl5 "$prefix"/usr/lib/*/perl5/*)
      PERL5LIB=$(IFS=: && echo "${folders[*]}")
      export PERL5LIB
      ;;
    *) die "unknown program $1" ;;
  esac
}

# private_buildah COMMAND ARGUMENT...: needs no engine, and keeps its images in the caller's $scratch.
# shellcheck disable=SC2154
private_buildah() {
  # buildah reads no image without a policy, and an unpacked one has none in /etc.
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$scratch/policy.json"
  local policy=(--signature-policy "$scratch/policy.json")
  [[ $1 =~ ^(build|commit|from|pull|push)$ ]] || policy=()
  BUILDAH_ISOLATION=chroot buildah --root "$scratch/images" --runroot "$scratch/images-run" --storage-driver vfs \
    "$1" "${policy[@]}" "${@:2}"
}
