<?php
// A page of products, rendered by Twig. Its compiled templates are kept in the folder that nginx names.

require 'Twig/autoload.php';

const TEMPLATES = [
    'layout' => '<title>{% block title %}{% endblock %}</title>{% block body %}{% endblock %}',
    'row' => '<tr class="{{ cycle(["odd", "even"], loop.index0) }}">
        <td><a href="/products/{{ product.name|url_encode }}">{{ product.name|title }}</a></td>
        <td>{{ product.price|number_format(2) }}</td>
        <td>{{ product.tags|sort|join(", ") }}</td>
    </tr>',
    'page' => '{% extends "layout" %}
        {% block title %}{{ products|length }} products{% endblock %}
        {% block body %}<table>
            {% for product in products|sort((a, b) => a.cents <=> b.cents) %}{% include "row" %}{% endfor %}
        </table>{% endblock %}',
];

class Product
{
    public function __construct(public string $name, public int $cents, public array $tags)
    {
    }

    public function getPrice(): float
    {
        return $this->cents / 100;
    }
}

$product = fn ($n) => new Product("lamp & shade $n", $n * 7919 % 10000, ['new', 'size ' . $n % 5]);
$twig = new Twig\Environment(new Twig\Loader\ArrayLoader(TEMPLATES), ['cache' => "$_SERVER[DOCUMENT_ROOT]/twig"]);
echo $twig->render('page', ['products' => array_map($product, range(1, 100))]);
