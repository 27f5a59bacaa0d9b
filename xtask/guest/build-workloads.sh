# Usage, in the folder that the guest will get: build-workloads.sh SOURCES DOTNET_ROOT
# Leaves work.c's program with its debug file, in built-for/ and in the image work.tar; and .NET with Cart.dll.
set -eu
umask 022
sources=$1 dotnet=$2

# build FOLDER DEBUG_FOLDER. Each has a build id of its own, so that no other's names can serve.
build() {
    mkdir -p "$1" "$2"
    gcc -static -g -Wl,--build-id=uuid -o "$1/work" "$sources/work.c"
    objcopy --only-keep-debug "$1/work" "$2/work.debug"
    objcopy --strip-all --add-gnu-debuglink="$2/work.debug" "$1/work"
}

for folder in built-for/tmp built-for/var/tmp; do build $folder $folder; done
build image/app image/usr/lib/debug/app
mkdir -m 1777 image/tmp
tar -C image --owner=0 --group=0 -cf work.tar .
rm -r image

mkdir dotnet
cp -RL "$dotnet/dotnet" "$dotnet/host" "$dotnet/shared" dotnet
set --
for library in "$dotnet"/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll; do set -- "$@" "-r:$library"; done
DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics=0 \
    "$dotnet/dotnet" "$dotnet"/sdk/*/Roslyn/bincore/csc.dll -nologo -out:dotnet/Cart.dll "$@" "$sources/Cart.cs"
cat >dotnet/Cart.runtimeconfig.json <<END
{"runtimeOptions": {
    "framework": {"name": "Microsoft.NETCore.App", "version": "$(ls dotnet/shared/Microsoft.NETCore.App)"},
    "configProperties": {"System.Globalization.Invariant": true}
}}
END
