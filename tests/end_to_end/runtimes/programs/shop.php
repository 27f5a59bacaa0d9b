<?php
// Usage: shop.php SCENARIO SECONDS
//
// The seconds are of CPU time.

class Größe {
    static function of(int $number): int {
        for ($step = 0; $step < 12000; $step++) $number += $step % 3;
        return $number;
    }
}

class Shop {
    private $until;

    function __construct(float $seconds) {
        $this->until = $this->now() + $seconds;
    }

    function now(): float {
        $used = getrusage();
        return $used["ru_utime.tv_sec"] + $used["ru_stime.tv_sec"] + ($used["ru_utime.tv_usec"] + $used["ru_stime.tv_usec"]) / 1e6;
    }

    function open(): bool {
        return $this->now() < $this->until;
    }

    function add_up(): int {
        $sum = hrtime(true);
        for ($price = $sum = 0; $price < 400000; $price++) $sum += $price * $price % 7; # adds
        return $sum;
    }

    function pack(): string {
        return sha1(str_repeat("shop", 300000));
    }

    function sort(): array {
        return array_map(function ($number) { return Größe::of($number); }, range(1, 40)); # sorts
    }

    function nap(): void {
        usleep(2000); # naps
    }

    function mixed(): void {
        while ($this->open()) {
            $this->add_up();
            $this->pack();
            $this->sort();
            $this->nap();
        }
    }

    function hog(): void {
        while ($this->open()) $this->add_up();
    }

    function dive(int $depth): void {
        $depth ? $this->dive($depth - 1) : $this->hog();
    }

    function deep(): void {
        $this->dive(3000);
    }

    function generated(): void {
        for ($number = 0; $this->open(); $number++) {
            $name = "via_" . ($callee = ["add_up", "pack"][$number % 2]) . "_$number";
            eval("function $name(\$shop) { \$shop->$callee(); }");
            $name($this);
        }
    }

    function evaluated(): void {
        while ($this->open()) {
            eval('$this->add_up();'); # evaluates first
            eval('$this->pack();'); # evaluates second
        }
    }

    function stuck(): void {
        echo "ready\n";
        fgets(STDIN); # reads
    }

    function in_fiber(): void {
        Fiber::suspend($this->add_up());
    }

    function packs(): Generator {
        while (true) yield $this->pack();
    }

    function delegates(): Generator {
        yield from $this->packs();
    }

    function coroutines(): void {
        $fiber = new Fiber(function () { while (true) $this->in_fiber(); });
        $fiber->start();
        foreach ($this->delegates() as $_) {
            $fiber->resume();
            if (!$this->open()) break;
        }
    }
}

(new Shop((float) $argv[2]))->{$argv[1]}();
