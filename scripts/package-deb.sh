#!/usr/bin/env bash
# Packs the built extension and command for the PostgreSQL of $PG_CONFIG; `make deb` runs it.
#
#   scripts/package-deb.sh FOLDER
set -euo pipefail
umask 022

mkdir -p "${1:?usage: $0 FOLDER}"
output=$(realpath "$1")
cd "$(dirname "$0")/.."
pg_config=${PG_CONFIG:-pg_config}
major=$("$pg_config" --version | sed -E 's/[^0-9]*([0-9]+).*/\1/')
if [[ $("$pg_config" --bindir) != "/usr/lib/postgresql/$major/bin" ]]; then
    echo "$0: $pg_config is not of a PostgreSQL from a .deb; use make install for it" >&2
    exit 1
fi

package=postgresql-$major-pg-psi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
command=$root/usr/bin/pgpsi
library=$root$("$pg_config" --pkglibdir)/pg_psi.so
documents=$root/usr/share/doc/$package

make --silent --no-print-directory install-extension install-command DESTDIR="$root" PREFIX=/usr
strip --strip-unneeded "$command" "$library"
chmod 644 "$library"
install -D -m 644 -t "$documents" README.md CHANGELOG.md CONTRIBUTING.md THIRD-PARTY.md LICENSE
install -D -m 644 -t "$documents/docs" docs/*.md docs/*.svg
install -D -m 644 -t "$documents/examples" examples/*.md
{ cat LICENSE && python3 scripts/licences.py notices pgpsi-cli pg_psi; } >"$documents/copyright"
for completion in bash:bash-completion/completions/pgpsi zsh:zsh/vendor-completions/_pgpsi \
    fish:fish/vendor_completions.d/pgpsi.fish; do
    "$command" completions "${completion%%:*}" |
        install -D -m 644 /dev/stdin "$root/usr/share/${completion#*:}"
done

# dpkg-shlibdeps runs only in what looks like a source package.
install -D /dev/null "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$command" "$library")
# Each version's package has the command, and pg_upgrade needs two of them installed.
others=$(printf 'postgresql-%s-pg-psi\n' 15 16 17 18 | grep -vx "$package" | paste -sd,)

size=$(du -sk "$root" | cut -f1)
mkdir "$root/DEBIAN"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)
cat >"$root/DEBIAN/control" <<END
Package: $package
Version: $(sed -n "s/^default_version = '\(.*\)'/\1/p" extension/pg_psi.control)
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-The pg_psi developers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}
Recommends: postgresql-$major
Replaces: ${others//,/, }
Section: database
Priority: optional
Description: private set intersection, count, sum and join for PostgreSQL $major
 Two organisations find the rows that they have in common, or only a count or
 a sum over them, without showing each other the rest.
 .
 This package has the pg_psi extension and the pgpsi command, which needs no
 local server.
END
dpkg-deb --root-owner-group -Zxz -z3 --build "$root" "$output"
