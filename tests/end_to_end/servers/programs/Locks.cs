using System.Threading;

class Locks
{
    static readonly object ledger = new();

    static void PostEntries()
    {
        for (int i = 0; i < 6; i++)
        {
            lock (ledger) Thread.Sleep(20);
            Thread.Sleep(2);
        }
    }

    static void Main()
    {
        Thread[] threads = [new(PostEntries), new(PostEntries), new(PostEntries), new(PostEntries), new(PostEntries)];
        foreach (var thread in threads) thread.Start();
        foreach (var thread in threads) thread.Join();
    }
}
