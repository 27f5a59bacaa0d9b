// Linked into the static binary. A static glibc still loads the modules that /etc/nsswitch.conf
// names, and some crash it, as libnss_systemd does. So it keeps to the two that are built in.
#include <nss.h>

__attribute__((constructor)) static void keep_to_built_in_modules(void) {
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
    __nss_configure_lookup("hosts", "files dns");
}
