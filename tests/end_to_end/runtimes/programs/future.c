// Looks like a release of a virtual machine that nobody knows yet: of Node with -DNODE, of .NET with
// -DDOTNET, or of HotSpot. With -DPATCHED as well, it has a known .NET's version and none of its layout.
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#ifdef NODE
int _ZN2v88internal7Version6major_E = 99, _ZN2v88internal7Version6minor_E = 1, _ZN2v88internal7Version6build_E = 2;
void node_module_register(void) {}
#elif defined DOTNET
#ifdef PATCHED
char version[] = "@(#)Version 10.1.2";
#else
char version[] = "@(#)Version 99.1.2";
#endif
void *g_dacTable[64] = {[0 ... 63] = g_dacTable};
void coreclr_initialize(void) {}
#else
static int major = 99;
static const char *release = "99.1.2";
static struct {
    const char *type, *field;
    long is_static;
    void *address;
} fields[5] = {
    {"Abstract_VM_Version", "_vm_major_version", 1, &major},
    {"Abstract_VM_Version", "_s_vm_release", 1, &release},
    {"StubRoutines", "_call_stub_return_address", 1, &release},
    {"AbstractInterpreter", "_code", 1, &release},
};
void *gHotSpotVMStructs = fields, *gHotSpotVMTypes = &fields[4];
long gHotSpotVMStructEntryArrayStride = sizeof *fields, gHotSpotVMStructEntryTypeNameOffset = 0,
     gHotSpotVMStructEntryFieldNameOffset = 8, gHotSpotVMStructEntryIsStaticOffset = 16,
     gHotSpotVMStructEntryOffsetOffset = 24, gHotSpotVMStructEntryAddressOffset = 24,
     gHotSpotVMTypeEntryArrayStride = sizeof *fields, gHotSpotVMTypeEntryTypeNameOffset = 0,
     gHotSpotVMTypeEntrySizeOffset = 8;
#endif

void interpret(void) {
    while (clock() < CLOCKS_PER_SEC / 2) {
        for (volatile int step = 0; step < 100000; step++) {}
    }
}

int main(void) {
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    interpret();
}
