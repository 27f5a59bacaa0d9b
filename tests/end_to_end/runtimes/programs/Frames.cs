// Usage: Frames MILLISECONDS
//
// One chain of calls, through each kind of frame. Huge.cs is generated.
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

public static partial class Frames
{
    struct Key : IComparable<Key>
    {
        [MethodImpl(NoInlining)]
        public int CompareTo(Key other) => (int)Allocates(40) + 1;
    }

    [InlineArray(20000)]
    struct Block
    {
        long first;
    }

    static readonly object[] slots = new object[16];
    static readonly List<Key> keys = [new Key()];

    // Most of its time is in the write barrier, and in its own way in and out.
    [MethodImpl(NoInlining)]
    static long Stores(object[] into, long a, long b)
    {
        into[a & 15] = into;
        into[b & 15] = into;
        return a * b;
    }

    [MethodImpl(NoInlining)]
    static long Frameless(long value) => Stores(slots, value, value + 1) + 1;

    [MethodImpl(NoInlining)]
    static long Loops(long rounds)
    {
        long sum = 0;
        for (long at = 0; at < rounds; at++) sum += Frameless(at);
        return sum;
    }

    [MethodImpl(NoInlining)]
    static long Large()
    {
        Block block = default;
        block[19999] = Loops(400_000);
        return block[Environment.TickCount & 1];
    }

    [MethodImpl(NoInlining)]
    static long Allocates(int count)
    {
        Span<long> room = stackalloc long[count];
        room[1] = Huge(count);
        return room[1] + room[0];
    }

    [MethodImpl(NoInlining)]
    public static long Catches()
    {
        try
        {
            throw new InvalidOperationException();
        }
        catch (InvalidOperationException)
        {
            return keys.BinarySearch(new Key());
        }
    }

    static Func<long> Emit()
    {
        var module = AssemblyBuilder.DefineDynamicAssembly(new("Made"), AssemblyBuilderAccess.Run).DefineDynamicModule("Made");
        TypeBuilder type = module.DefineType("Made");
        ILGenerator code = type.DefineMethod("Run", MethodAttributes.Public | MethodAttributes.Static, typeof(long), []).GetILGenerator();
        code.Emit(OpCodes.Call, typeof(Frames).GetMethod("Catches"));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return type.CreateType().GetMethod("Run").CreateDelegate<Func<long>>();
    }

    [MethodImpl(NoOptimization)]
    static void Main(string[] arguments)
    {
        Func<long> made = Emit();
        made();
        Console.WriteLine("ready");
        for (long until = Environment.TickCount64 + long.Parse(arguments[0]); Environment.TickCount64 < until;) made();
    }
}
