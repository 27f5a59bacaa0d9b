// Usage: Churn MILLISECONDS methods|assemblies
//
// Makes, runs and drops dynamic methods, or assemblies, that differ only in their names. Those that Left
// runs are all called LEFT, and those that Right runs RITE.
using System;
using System.IO;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Text;

public static class Side0000000
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long MixSide0000000(long value) => value * value % 1_000_003;

    public static long Run(long rounds)
    {
        long sum = 0;
        for (long at = 0; at < rounds; at++) sum += MixSide0000000(sum + at);
        return sum;
    }
}

static class Churn
{
    const long Rounds = 1_000_000;
    static readonly string template = File.ReadAllText(typeof(Churn).Assembly.Location, Encoding.Latin1);

    static Func<long, long> Load(string name)
    {
        byte[] bytes = Encoding.Latin1.GetBytes(template.Replace("Side0000000", name));
        // A compiler would give each its own time stamp.
        BitConverter.GetBytes(name.GetHashCode()).CopyTo(bytes, BitConverter.ToInt32(bytes, 0x3c) + 8);
        var context = new AssemblyLoadContext(null, isCollectible: true);
        var run = context.LoadFromStream(new MemoryStream(bytes)).GetType(name).GetMethod("Run");
        context.Unload();
        return run.CreateDelegate<Func<long, long>>();
    }

    static Func<long, long> Emit(string name)
    {
        var method = new DynamicMethod(name, typeof(long), [typeof(long)]);
        ILGenerator code = method.GetILGenerator();
        Label again = code.DefineLabel();
        code.DeclareLocal(typeof(long));
        code.MarkLabel(again);
        foreach (var it in new[] { OpCodes.Ldloc_0, OpCodes.Ldarg_0, OpCodes.Add, OpCodes.Dup, OpCodes.Mul }) code.Emit(it);
        code.Emit(OpCodes.Ldc_I8, 1_000_003L);
        foreach (var it in new[] { OpCodes.Rem, OpCodes.Stloc_0, OpCodes.Ldarg_0, OpCodes.Ldc_I4_1, OpCodes.Conv_I8, OpCodes.Sub, OpCodes.Dup }) code.Emit(it);
        code.Emit(OpCodes.Starg_S, (byte)0);
        code.Emit(OpCodes.Brtrue, again);
        code.Emit(OpCodes.Ldloc_0);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<long, long>>();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Left(Func<long, long> task) => task(Rounds) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Right(Func<long, long> task) => task(Rounds) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long RunOne(bool loads, int number)
    {
        string name = $"{(number % 2 == 0 ? "LEFT" : "RITE")}{number:D7}";
        var task = loads ? Load(name) : Emit(name);
        return number % 2 == 0 ? Left(task) : Right(task); // runs it
    }

    static void Main(string[] arguments)
    {
        Console.WriteLine("ready");
        long until = Environment.TickCount64 + long.Parse(arguments[0]);
        for (int number = 1; Environment.TickCount64 < until; number++)
        {
            RunOne(arguments[1] == "assemblies", number);
            // Freeing code takes a few of these.
            for (int round = 0; round < 2 + number % 3; round++)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }
    }
}
