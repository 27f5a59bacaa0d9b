<?php
// A page with a quick query and a slow one.

class Orders
{
    public function __construct(private $database)
    {
    }

    public function total()
    {
        pg_query($this->database, 'SELECT 1') or throw new Exception('the quick query failed');
        pg_query($this->database, 'SELECT pg_sleep(0.2)') or throw new Exception('the slow query failed');
    }
}

$orders = new Orders(pg_connect("host=$_SERVER[DOCUMENT_ROOT] port=5432 user=nobody dbname=postgres"));
$orders->total();
