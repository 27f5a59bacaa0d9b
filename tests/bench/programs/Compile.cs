// Usage: Compile FOLDER. For each line of its input, has Roslyn compile each of the folder's sources.
using System;
using System.Diagnostics;
using System.IO;
using System.Linq;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;

string[] files = Directory.GetFiles(args[0], "*.cs", SearchOption.AllDirectories);
var libraries = Directory.GetFiles(Path.GetDirectoryName(typeof(object).Assembly.Location), "System.*.dll")
    .Select(it => MetadataReference.CreateFromFile(it)).ToArray();
var options = new CSharpCompilationOptions(OutputKind.DynamicallyLinkedLibrary, concurrentBuild: false);
for (int number = 1; Console.ReadLine() != null; number++)
{
    var watch = Stopwatch.StartNew();
    for (int time = 0; time < 4; time++)
    {
        var trees = files.Select(it => CSharpSyntaxTree.ParseText(File.ReadAllText(it)));
        CSharpCompilation.Create("Programs", trees, libraries, options).Emit(new MemoryStream());
    }
    Console.WriteLine($"round {number} {watch.Elapsed.TotalNanoseconds}");
}
