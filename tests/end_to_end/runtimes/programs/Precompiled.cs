// Runs precompiled code that has a PDB, and prints the line that the runtime itself gives for it.
//
// The SDK can't precompile, so this copies a class library, and writes a PDB with a line for each byte of
// its intermediate language.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Reflection.Metadata;
using System.Reflection.Metadata.Ecma335;
using System.Reflection.PortableExecutable;
using System.Runtime.Loader;

static class Precompiled
{
    static void WritePdb(string assembly)
    {
        using var image = new PEReader(File.OpenRead(assembly));
        MetadataReader reader = image.GetMetadataReader();
        var builder = new MetadataBuilder();
        var document = builder.AddDocument(builder.GetOrAddDocumentName(@"C:\Café\Library.cs"), default, default, default);
        foreach (var method in reader.MethodDefinitions.Select(reader.GetMethodDefinition))
        {
            int bytes = method.RelativeVirtualAddress == 0 ? 1 : image.GetMethodBody(method.RelativeVirtualAddress).Size;
            var points = new BlobBuilder();
            points.WriteBytes(new byte[] { 0, 0, 0, 1, 1, 1 });
            for (int at = 1; at < bytes; at++) points.WriteBytes(new byte[] { 1, 0, 1, 2, 0 });
            builder.AddMethodDebugInformation(document, builder.GetOrAddBlob(points));
        }
        var entry = image.ReadDebugDirectory().First(it => it.IsPortableCodeView);
        var id = new BlobContentId(image.ReadCodeViewDebugDirectoryData(entry).Guid, entry.Stamp);
        var counts = Enumerable.Range(0, 64).Select(it => it < 0x2d ? reader.GetTableRowCount((TableIndex)it) : 0);
        var pdb = new BlobBuilder();
        new PortablePdbBuilder(builder, [.. counts], default, _ => id).Serialize(pdb);
        File.WriteAllBytes(Path.ChangeExtension(assembly, "pdb"), pdb.ToArray());
    }

    static bool Spin(string item)
    {
        StackFrame caller = new StackTrace(1, true).GetFrame(0);
        Console.WriteLine($"line={caller.GetFileLineNumber()}");
        for (var watch = Stopwatch.StartNew(); watch.ElapsedMilliseconds < 400;) { }
        return true;
    }

    static void Main()
    {
        string copy = Path.GetFullPath("System.Linq.dll");
        File.Copy(typeof(Enumerable).Assembly.Location, copy, true);
        WritePdb(copy);
        var all = new AssemblyLoadContext(null).LoadFromAssemblyPath(copy).GetType("System.Linq.Enumerable").GetMethod("All");
        all.MakeGenericMethod(typeof(string)).CreateDelegate<Func<IEnumerable<string>, Func<string, bool>, bool>>()(new Queue<string>(["one"]), Spin);
    }
}
